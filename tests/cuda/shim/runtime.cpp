// The CUDA runtime over host memory: two devices, guarded allocations, streams, events and graphs.
//
// Streams are as lazy as CUDA allows. Work runs only when something waits for it, so code that forgets a wait reads
// stale data every time. A fault stops all work until a wait reports it; unlike on a GPU, later work can run.
#include <sanitizer/asan_interface.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "cuda_runtime.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace shim {

using Task = std::function<bool()>;  // false on a fault

struct Queue {
  std::deque<Task> waiting;
  size_t started = 0;
};
// A moment in a stream, which outlives the stream.
struct Event {
  std::shared_ptr<Queue> queue;
  size_t position = 0;
};
struct Graph {
  std::vector<Task> tasks;
};
struct Stream {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  Graph* capture = nullptr;
};

namespace {

constexpr int kDevices = 2, kMultiprocessors = 1;
constexpr size_t kAlignment = 256, kGuardBytes = 16 << 10;

struct Allocation {
  size_t bytes;
  cudaPointerAttributes attributes;
};

std::recursive_mutex mutex;
using Lock = std::lock_guard<std::recursive_mutex>;
std::map<char*, Allocation> allocations;
Stream default_stream;
std::set<Stream*> streams = {&default_stream};
bool unreported_fault = false, has_kernel_images = true;
size_t allocations_made = 0, graph_launches = 0;
thread_local int current_device = 0;
thread_local bool capturing = false, capture_broken = false;

// CUDA's default streams are 0, 1 and 2.
Stream& resolve(cudaStream_t stream) { return reinterpret_cast<uintptr_t>(stream) <= 2 ? default_stream : *stream; }
Event end_of(const Stream& stream) { return {stream.queue, stream.queue->started + stream.queue->waiting.size()}; }

bool run_until(const Event& event) {
  while (event.queue && event.queue->started < event.position) {
    const Task task = std::move(event.queue->waiting.front());
    event.queue->waiting.pop_front();
    ++event.queue->started;
    if (!unreported_fault && !task()) unreported_fault = true;
  }
  return !unreported_fault;
}

cudaError_t enqueue(cudaStream_t handle, Task task) {
  const Lock lock(mutex);
  Stream& stream = resolve(handle);
  if (!streams.count(&stream)) return cudaErrorInvalidValue;
  if (stream.capture) stream.capture->tasks.push_back(std::move(task));
  else stream.queue->waiting.push_back(std::move(task));
  return cudaSuccess;
}

// Allocating, freeing and waiting are refused while the thread captures, and spoil the capture.
bool breaks_capture() { return capture_broken = capturing; }

cudaError_t wait_for(const Event& event) {
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  run_until(event);
  return std::exchange(unreported_fault, false) ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaPointerAttributes attributes_of(const void* pointer) {
  char* byte = static_cast<char*>(const_cast<void*>(pointer));
  auto found = allocations.upper_bound(byte);
  if (found == allocations.begin() || byte >= (--found)->first + found->second.bytes) return {};
  return found->second.attributes;
}

bool in_bounds(const void* pointer, size_t bytes) {
  if (!__asan_region_is_poisoned(const_cast<void*>(pointer), bytes)) return true;
  std::fprintf(stderr, "shim: a copy or fill of %zu bytes leaves its allocation\n", bytes);
  return false;
}

size_t with_guards(size_t bytes) { return (bytes / kAlignment + 1) * kAlignment + 2 * kGuardBytes; }

// Python loaded the sanitizer too late for it to replace malloc, so the guards are poisoned here.
cudaError_t allocate(void** pointer, size_t bytes, cudaMemoryType type) {
  const Lock lock(mutex);
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  char* start = static_cast<char*>(std::aligned_alloc(kAlignment, with_guards(bytes))) + kGuardBytes;
  std::memset(start, 0xff, bytes);  // NaN as any float
  __asan_poison_memory_region(start - kGuardBytes, with_guards(bytes));
  __asan_unpoison_memory_region(start, bytes);
  allocations[start] = {bytes, {type, current_device}};
  ++allocations_made;
  *pointer = start;
  return cudaSuccess;
}

// Waits for every stream, as CUDA does. It leaves a fault for the next wait, since finalizers ignore errors.
cudaError_t release(void* pointer) {
  const Lock lock(mutex);
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  for (const Stream* stream : std::set(streams)) run_until(end_of(*stream));
  const auto found = allocations.find(static_cast<char*>(pointer));
  if (found == allocations.end()) return cudaErrorInvalidValue;
  __asan_unpoison_memory_region(found->first - kGuardBytes, with_guards(found->second.bytes));
  std::free(found->first - kGuardBytes);
  allocations.erase(found);
  return cudaSuccess;
}

template <typename T>
cudaError_t give(T* result, T value) {
  *result = value;
  return cudaSuccess;
}

template <typename T>
cudaError_t destroy(T* object) {
  const Lock lock(mutex);
  delete object;
  return cudaSuccess;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (!has_kernel_images) return cudaErrorNoKernelImageForDevice;
  const bool fits = grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535 && block.x && block.x <= 1024;
  if (!fits || block.x % 32 || block.y * block.z != 1) return cudaErrorInvalidConfiguration;
  return enqueue(config.stream, [=] { return run_grid(grid, block, thread); });
}

}  // namespace shim

using namespace shim;

// The sanitizers report and carry on, so that a fault fails one test and not the whole run.
EXPORT const char* __asan_default_options() {
  return "verify_asan_link_order=0:halt_on_error=0:suppress_equal_pcs=0:detect_leaks=0:handle_segv=0:handle_sigbus=0:"
         "handle_sigfpe=0:use_sigaltstack=0:print_legend=0";
}
EXPORT void __asan_on_error() { faulted = true; }
EXPORT void __ubsan_on_report() { faulted = true; }

// For tests, through ctypes: runs `function` in its turn on `stream`. It returns whether it worked.
EXPORT int shim_enqueue(cudaStream_t stream, bool (*function)()) { return enqueue(stream, function); }
EXPORT void shim_set_has_kernel_images(bool has) { has_kernel_images = has; }
EXPORT size_t shim_allocations_made() { return allocations_made; }
EXPORT size_t shim_graph_launches() { return graph_launches; }
EXPORT size_t shim_allocations() {
  const Lock lock(mutex);
  return allocations.size();
}

const char* cudaGetErrorString(cudaError_t status) {
  static const char* const kMessages[] = {"no error",
                                          "invalid argument",
                                          "invalid device ordinal",
                                          "invalid configuration argument",
                                          "launch failure (the shim's report is on stderr)",
                                          "operation not permitted when stream is capturing",
                                          "operation failed due to a previous error during capture",
                                          "incompatible driver context",
                                          "no kernel image is available for execution on the device"};
  return kMessages[status];
}

cudaError_t cudaGetDeviceCount(int* count) { return give(count, kDevices); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaSetDevice(int device) {
  return device < kDevices ? give(&current_device, device) : cudaErrorInvalidDevice;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return device < kDevices ? give(properties, {"CPU shim", 7, 5}) : cudaErrorInvalidDevice;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return give(value, kMultiprocessors); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, void* pointer) {
  const Lock lock(mutex);
  return give(attributes, attributes_of(pointer));
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes, cudaMemoryTypeDevice); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate(pointer, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* pointer) { return release(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer); }

// A copy to or from pageable memory is over when this returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  const Lock lock(mutex);
  const Task copy = [=] { return in_bounds(to, bytes) && in_bounds(from, bytes) && std::memcpy(to, from, bytes); };
  if (bytes == 0) return cudaSuccess;
  if (const cudaError_t status = enqueue(stream, copy)) return status;
  return attributes_of(to).type && attributes_of(from).type ? cudaSuccess : cudaStreamSynchronize(stream);
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { return in_bounds(to, bytes) && std::memset(to, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const Lock lock(mutex);
  return give(stream, *streams.insert(new Stream).first);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock(mutex);
  if (!streams.erase(stream)) return cudaErrorInvalidValue;
  run_until(end_of(*stream));
  return destroy(stream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(mutex);
  return streams.count(&resolve(stream)) ? wait_for(end_of(resolve(stream))) : cudaErrorInvalidValue;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const Lock lock(mutex);
  return enqueue(stream, [moment = *event] { return run_until(moment); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return give(event, new Event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock lock(mutex);
  return streams.count(&resolve(stream)) ? give(event, end_of(resolve(stream))) : cudaErrorInvalidValue;
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock(mutex);
  return wait_for(*event);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const Lock lock(mutex);
  if (&resolve(stream) == &default_stream || stream->capture) return cudaErrorStreamCaptureUnsupported;
  capturing = true;
  capture_broken = false;
  return give(&stream->capture, new Graph);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock(mutex);
  if (!capturing || !resolve(stream).capture) return cudaErrorInvalidValue;
  capturing = false;
  std::unique_ptr<Graph> captured(std::exchange(stream->capture, nullptr));
  return capture_broken ? cudaErrorStreamCaptureInvalidated : give(graph, captured.release());
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long) {
  return give(runnable, new Graph(*graph));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const Lock lock(mutex);
  ++graph_launches;
  for (const Task& task : graph->tasks) {
    if (const cudaError_t status = enqueue(stream, task)) return status;
  }
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy(graph); }
