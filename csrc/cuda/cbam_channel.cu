// CBAM's channel attention: each channel's mean and maximum over space, from one read.
#include "cuda/map.cuh"

namespace skysift::cuda {
namespace {

// No constructor, since it lives in shared memory.
struct alignas(8) Pooled {
  float sum, peak;

  __device__ __forceinline__ void add(Pooled other) {
    sum += other.sum;
    peak = fmaxf(peak, other.peak);
  }
};

// The running totals of one pack's channels.
template <typename P>
struct Totals {
  Pooled of[P::kSize];

  __device__ __forceinline__ Totals() {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) of[i] = {0, -INFINITY};
  }
  __device__ __forceinline__ void add(const P& pack) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) of[i].add({pack[i], pack[i]});
  }
  // Shared arrays hold one channel after another, so that neighbouring threads use different banks.
  template <int kSlots>
  __device__ __forceinline__ void add(const Pooled (&shared)[P::kSize][kSlots], int slot) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) of[i].add(shared[i][slot]);
  }
  template <int kSlots>
  __device__ __forceinline__ void put(Pooled (&shared)[P::kSize][kSlots], int slot) const {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) shared[i][slot] = of[i];
  }
  __device__ __forceinline__ void finish(const Map& mean, const Map& peak, const Place& at, int pixels) const {
    const float scale = 1.0f / pixels;
    P means, peaks;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      means.set(i, of[i].sum * scale);
      peaks.set(i, of[i].peak);
    }
    store(mean, at, means);
    store(peak, at, peaks);
  }
};

// The whole map. A block takes kSlab neighbouring packs (64 bytes if wide) of every gridDim.z-th run of pixels.
constexpr int kSlab = 4;

template <typename P>
__global__ void __launch_bounds__(kBlock)
    global_pool_kernel(Map x, Divisor columns, Map mean, Map peak, Pooled* partial) {
  constexpr int kPixels = kBlock / kSlab;
  __shared__ Pooled by_warp[P::kSize][kWarps * kSlab];
  const int image = blockIdx.x, channel = (blockIdx.y * kSlab + threadIdx.x % kSlab) * P::kSize;
  const unsigned pixels = channel < x.channels ? x.rows * x.columns : 0;

  Totals<P> totals;
#pragma unroll 4
  for (unsigned pixel = blockIdx.z * kPixels + threadIdx.x / kSlab; pixel < pixels; pixel += gridDim.z * kPixels) {
    unsigned row = pixel;
    const int column = columns.split(row);
    totals.add(load<P>(x, {image, channel, int(row), column}));
  }
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    Pooled& own = totals.of[i];
    for (int distance = kSlab; distance < kWarp; distance *= 2) {
      own.add({__shfl_xor_sync(kAllLanes, own.sum, distance), __shfl_xor_sync(kAllLanes, own.peak, distance)});
    }
  }
  if (threadIdx.x % kWarp < kSlab) totals.put(by_warp, threadIdx.x / kWarp * kSlab + threadIdx.x % kWarp);
  __syncthreads();

  if (threadIdx.x >= kSlab || channel >= x.channels) return;
  for (int warp = 1; warp < kWarps; ++warp) totals.add(by_warp, warp * kSlab + threadIdx.x);
  if (gridDim.z == 1) return totals.finish(mean, peak, {image, channel, 0, 0}, pixels);
  Pooled* own_split = partial + (image * gridDim.z + blockIdx.z) * x.channels;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) own_split[channel + i] = totals.of[i];
}

template <typename P>
__global__ void __launch_bounds__(kBlock)
    join_splits_kernel(const Pooled* partial, int splits, int pixels, Map mean, Map peak, Walk walk) {
  if (thread_index() >= walk.threads) return;
  const Place at = walk.place(thread_index());
  Totals<P> totals;
  for (int split = 0; split < splits; ++split) {
    totals.of[0].add(partial[(at.image * splits + split) * mean.channels + at.channel]);
  }
  totals.finish(mean, peak, at, pixels);
}

// Windows. A block makes one pack of a tile of cells, one cell to a thread. It pools the cells that the tile's windows
// reach into shared memory, then along rows, then along columns. One patch holds them all for windows up to 7.
constexpr int kTileColumns = 16, kTileRows = 8, kTile = kTileColumns * kTileRows;
constexpr int kPatchColumns = kTileColumns + 6, kPatchRows = kTileRows + 6, kPatch = kPatchRows * kPatchColumns;

// The cells from `begin` up to `end`, along one axis.
struct Range {
  int begin, end;

  __device__ __forceinline__ static Range reached(int first, int count, int reach, int size) {
    return {greater(first - reach, 0), lesser(first + count + reach, size)};
  }
  __device__ __forceinline__ int size() const { return end - begin; }
  // The part of this range that lies in `patch`, counted from the patch's start.
  __device__ __forceinline__ Range within(const Range& patch) const {
    return {greater(begin, patch.begin) - patch.begin, lesser(end, patch.end) - patch.begin};
  }
};

template <typename P>
__device__ __forceinline__ Totals<P> pool_cell(const Map& x, const Place& at, int cell) {
  Totals<P> totals;
  for (int dy = 0; dy < cell; ++dy) {
    for (int dx = 0; dx < cell; ++dx) {
      totals.add(load<P>(x, {at.image, at.channel, at.row * cell + dy, at.column * cell + dx}));
    }
  }
  return totals;
}

// Each thread pools the columns `across` of its rows into its own column, in place: one warp has a whole row.
template <typename P>
__device__ __forceinline__ void pool_rows(Pooled (&cells)[P::kSize][kPatch], int rows, Range across) {
  for (int first = 0; first < rows; first += kTileRows) {
    const int row = first + threadIdx.x / kTileColumns;
    Totals<P> run;
    for (int column = across.begin; row < rows && column < across.end; ++column) {
      run.add(cells, row * kPatchColumns + column);
    }
    __syncwarp();
    if (row < rows) run.put(cells, row * kPatchColumns + threadIdx.x % kTileColumns);
  }
}

template <typename P>
__global__ void __launch_bounds__(kTile, 4)
    window_pool_kernel(Map x, int cell, int reach, Map mean, Map peak, Walk tiles) {
  __shared__ Pooled cells[P::kSize][kPatch];
  const Place tile = tiles.place(blockIdx.x);
  const int own_row = threadIdx.x / kTileColumns, own_column = threadIdx.x % kTileColumns;
  const Place at = {tile.image, tile.channel, tile.row * kTileRows + own_row, tile.column * kTileColumns + own_column};
  const Range all_rows = Range::reached(at.row - own_row, kTileRows, reach, mean.rows);
  const Range all_columns = Range::reached(at.column - own_column, kTileColumns, reach, mean.columns);
  const Range rows = Range::reached(at.row, 1, reach, mean.rows);
  const Range columns = Range::reached(at.column, 1, reach, mean.columns);

  Totals<P> totals;
  for (int top = all_rows.begin; top < all_rows.end; top += kPatchRows) {
    for (int left = all_columns.begin; left < all_columns.end; left += kPatchColumns) {
      const Range patch_rows = {top, lesser(top + kPatchRows, all_rows.end)};
      const Range patch_columns = {left, lesser(left + kPatchColumns, all_columns.end)};
      for (int slot = threadIdx.x; slot < patch_rows.size() * kPatchColumns; slot += kTile) {
        const Place from = {at.image, at.channel, top + slot / kPatchColumns, left + slot % kPatchColumns};
        if (from.column < patch_columns.end) pool_cell<P>(x, from, cell).put(cells, slot);
      }
      __syncthreads();
      const Range across = columns.within(patch_columns), down = rows.within(patch_rows);
      pool_rows<P>(cells, patch_rows.size(), across);
      __syncthreads();
      for (int row = down.begin; row < down.end; ++row) totals.add(cells, row * kPatchColumns + own_column);
      __syncthreads();
    }
  }
  if (at.row < mean.rows && at.column < mean.columns) {
    totals.finish(mean, peak, at, rows.size() * columns.size() * cell * cell);
  }
}

template <typename P>
void global_pool(const Map& x, const Map& mean, const Map& peak, int splits, Pooled* partial, cudaStream_t stream) {
  const dim3 grid(x.batch, ceil_div(x.channels, kSlab * P::kSize), splits);
  launch(global_pool_kernel<P>, grid, kBlock, stream, x, Divisor(x.columns), mean, peak, partial);
  if (splits == 1) return;
  const Walk walk(mean, mean.channels, 1);
  launch(join_splits_kernel<Single<P>>, walk.grid(), kBlock, stream, partial, splits, x.rows * x.columns, mean, peak,
         walk);
}

template <typename P>
void window_pool(const Map& x, int cell, int window, const Map& mean, const Map& peak, cudaStream_t stream) {
  Map tiles = mean;
  tiles.rows = ceil_div(mean.rows, kTileRows);
  tiles.columns = ceil_div(mean.columns, kTileColumns);
  const Walk walk(tiles, x.channels / P::kSize, P::kSize);
  launch(window_pool_kernel<P>, dim3(walk.threads), kTile, stream, x, cell, window / 2, mean, peak, walk);
}

}  // namespace

void cbam_channel_pool(Type type, const Map& x, int cell, int window, const Map& mean, const Map& peak, int splits,
                       void* scratch, cudaStream_t stream) {
  with_pack(type, are_packed(type, {x, mean, peak}), [&](auto pack) {
    using P = decltype(pack);
    if (window) return window_pool<P>(x, cell, window, mean, peak, stream);
    global_pool<P>(x, mean, peak, splits, static_cast<Pooled*>(scratch), stream);
  });
}

}  // namespace skysift::cuda
