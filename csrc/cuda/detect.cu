// From the network's heads to final boxes. Every cell has a slot, so no number of candidates is too many.
#include "cuda/candidates.cuh"
#include "cuda/pack.cuh"

namespace skysift::cuda {
namespace {

// Few cells hold a box, so lists count as short for tiles of up to about 2500 px, where even a full one takes
// a small part of a second.
constexpr int kMostCellsInShortList = 1 << 17;

struct Decoding {
  Head head;
  Divisor channels;
  int values;      // in one image's head
  int first_cell;  // how many cells the heads before this one have
  float min_score, floor;
};

// Lists the cell if `channel` holds its best class: the first of equals, as on the CPU.
template <typename T>
__device__ __forceinline__ void offer(const Decoding& job, const T* head, int cell, int channel,
                                      const Candidates& list) {
  const int channels = job.channels.value;
  const T* values = head + cell * channels;
  int best = kBoxChannels;
  float logit = widen(values[best]);
  for (int other = best + 1; other < channels && best <= channel; ++other) {
    if (logit < widen(values[other])) logit = widen(values[best = other]);
  }
  const float score = sigmoid(logit);
  if (best != channel || !(score >= job.min_score)) return;

  float code[kBoxChannels], box[kBoxFields];
#pragma unroll
  for (int i = 0; i < kBoxChannels; ++i) code[i] = widen(values[i]);
  decode_box(code, cell % job.head.columns, cell / job.head.columns, job.head.level, box);
  list.put(atomicAdd(&list.counters->count, 1), {best - kBoxChannels, score, job.first_cell + cell}, box);
}

// Reads the head as one flat run of packs, whatever its number of channels. Nearly all are background.
template <typename P>
__global__ void __launch_bounds__(kBlock) decode_kernel(Decoding job, Candidates candidates) {
  const int first = thread_index() * P::kSize;
  if (first >= job.values) return;
  const auto* head = static_cast<const typename P::Element*>(job.head.data) + size_t(blockIdx.y) * job.values;
  const P pack = P::load(head, first);
  unsigned high = 0;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) high |= unsigned(pack[i] >= job.floor) << i;
  for (; high; high &= high - 1) {
    unsigned cell = first + __ffs(high) - 1;
    const int channel = job.channels.split(cell);
    if (channel >= kBoxChannels) offer(job, head, cell, channel, candidates.list(blockIdx.y));
  }
}

__global__ void __launch_bounds__(kBlock)
    gather_detections_kernel(Candidates candidates, Detection* found, Summary* summaries) {
  const Candidates list = candidates.list(blockIdx.x);
  Detection* rows = found + size_t(blockIdx.x) * list.capacity;
  gather_kept(list, summaries + blockIdx.x, [&](int position, int slot) {
    const Key key = list.keys[slot];
    const float* box = list.fields + size_t(slot) * kBoxFields;
    rows[position] = {{box[0], box[1], box[2], box[3], box[4]}, key.score, int32_t(key.group), key.index};
  });
}

__global__ void empty_kernel() {}

}  // namespace

void launch_nothing(cudaStream_t stream) { launch(empty_kernel, dim3(1), kWarp, stream); }

void detect(Type type, const std::vector<Head>& heads, int images, int channels, float min_score, const Rule& rule,
            void* workspace, Detection* found, Summary* summaries, cudaStream_t stream) {
  if (images == 0) return;
  int cells = 0, first_cell = 0;
  for (const Head& head : heads) cells += head.rows * head.columns;
  const Candidates candidates = Candidates::emptied(workspace, images, cells, stream);
  for (const Head& head : heads) {
    const int values = head.rows * head.columns * channels;
    const Decoding job = {head, Divisor(channels), values, first_cell, min_score, logit_floor(min_score)};
    with_pack(type, is_aligned(head.data) && values % pack_size(type) == 0, [&](auto pack) {
      using P = decltype(pack);
      launch(decode_kernel<P>, dim3(ceil_div(values, kBlock * P::kSize), images), kBlock, stream, job, candidates);
    });
    first_cell += head.rows * head.columns;
  }
  suppress(candidates, images, cells > kMostCellsInShortList, rule, stream);
  launch(gather_detections_kernel, dim3(images), kBlock, stream, candidates, found, summaries);
}

}  // namespace skysift::cuda
