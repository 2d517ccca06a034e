// skysift._cuda: the kernels, and as much of the CUDA runtime as feeding them takes.
// Pointers and handles cross as integers. skysift.ops checks shapes and types first.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>

#include "cuda/ops.h"

namespace py = pybind11;
using namespace skysift;
using namespace skysift::cuda;

namespace {

using Handle = uintptr_t;
using MapFields = std::array<int64_t, 9>;    // pointer, shape, strides
using TableFields = std::array<int64_t, 4>;  // pointer, type, strides
using HeadFields = std::tuple<Handle, int, int, float, float, float>;

template <typename Pointer = void*>
Pointer as(Handle handle) { return reinterpret_cast<Pointer>(handle); }
cudaStream_t on(Handle stream) { return as<cudaStream_t>(stream); }

Map to_map(const MapFields& f) {
  return {as(f[0]), int(f[1]), int(f[2]), int(f[3]), int(f[4]), int(f[5]), int(f[6]), int(f[7]), int(f[8])};
}
std::vector<Map> to_maps(const std::vector<MapFields>& fields) {
  std::vector<Map> maps;
  for (const MapFields& each : fields) maps.push_back(to_map(each));
  return maps;
}
Table to_table(const TableFields& f) { return {as(f[0]), Type(f[1]), f[2], f[3]}; }
Rule to_rule(double threshold, bool diou) { return {threshold, diou ? Metric::kDiou : Metric::kIou}; }

// Any CUDA call can block, so none holds the GIL.
template <typename Function>
void define(py::module_& module, const char* name, Function function) {
  module.def(name, +function, py::call_guard<py::gil_scoped_release>());
}

// Calls one of the runtime's functions that return a result through their first parameter.
template <typename Result, typename... Parameters, typename... Arguments>
Result made_by(cudaError_t (*make)(Result*, Parameters...), Arguments... arguments) {
  Result result = {};
  check(make(&result, arguments...));
  return result;
}

void define_attention(py::module_& module) {
  module.attr("MAX_SOURCES") = kMaxSources;
  define(module, "asff_fuse", [](int type, std::vector<MapFields> sources, std::vector<MapFields> logits,
                                 std::vector<int> factors, MapFields out, Handle stream) {
    asff_fuse(Type(type), to_maps(sources), to_maps(logits), factors, to_map(out), on(stream));
  });
  define(module, "cbam_channel_pool", [](int type, MapFields x, int cell, int window, MapFields mean, MapFields peak,
                                         int splits, Handle scratch, Handle stream) {
    cbam_channel_pool(Type(type), to_map(x), cell, window, to_map(mean), to_map(peak), splits, as(scratch), on(stream));
  });
  define(module, "cbam_spatial_pool", [](int type, MapFields x, MapFields gate, int cell, MapFields out,
                                         Handle stream) {
    cbam_spatial_pool(Type(type), to_map(x), to_map(gate), cell, to_map(out), on(stream));
  });
  define(module, "cbam_gate",
         [](int type, MapFields x, MapFields gate, MapFields logits, int cell, MapFields out, Handle stream) {
           cbam_gate(Type(type), to_map(x), to_map(gate), to_map(logits), cell, to_map(out), on(stream));
         });
}

void define_detection(py::module_& module) {
  define(module, "nms_workspace_bytes", nms_workspace_bytes);
  define(module, "nms", [](TableFields boxes, TableFields scores, TableFields class_ids, TableFields image_ids,
                           int count, double threshold, bool diou, Handle workspace, Handle kept, Handle summary,
                           Handle stream) {
    nms(to_table(boxes), to_table(scores), to_table(class_ids), to_table(image_ids), count, to_rule(threshold, diou),
        as(workspace), as<int64_t*>(kept), as<Summary*>(summary), on(stream));
  });
  define(module, "detect", [](int type, std::vector<HeadFields> fields, int images, int channels, float min_score,
                              double threshold, bool diou, Handle workspace, Handle found, Handle summaries,
                              Handle stream) {
    std::vector<Head> heads;
    for (const auto& [data, rows, columns, stride, anchor_w, anchor_h] : fields) {
      heads.push_back({as(data), rows, columns, {stride, anchor_w, anchor_h}});
    }
    detect(Type(type), heads, images, channels, min_score, to_rule(threshold, diou), as(workspace),
           as<Detection*>(found), as<Summary*>(summaries), on(stream));
  });
}

void define_devices(py::module_& module) {
  module.attr("RUNTIME_VERSION") = CUDART_VERSION;
  define(module, "launch_nothing", [](Handle stream) { launch_nothing(on(stream)); });
  define(module, "device_count", [] { return made_by(cudaGetDeviceCount); });
  define(module, "get_device", [] { return made_by(cudaGetDevice); });
  define(module, "set_device", [](int device) { check(cudaSetDevice(device)); });
  define(module, "describe_device", [](int device) {
    const cudaDeviceProp card = made_by(cudaGetDeviceProperties, device);
    return std::tuple(std::string(card.name), card.major, card.minor);
  });
  define(module, "device_of", [](Handle pointer) -> std::optional<int> {
    cudaPointerAttributes memory = {};
    const cudaError_t status = cudaPointerGetAttributes(&memory, as(pointer));
    // Memory of a context that is not the primary one, such as pycuda.autoinit's, which its owner keeps current.
    if (status == cudaErrorIncompatibleDriverContext) return made_by(cudaGetDevice);
    check(status);
    if (memory.type == cudaMemoryTypeUnregistered) return std::nullopt;
    return memory.device;
  });
}

void define_memory(py::module_& module) {
  define(module, "allocate", [](size_t bytes) { return Handle(made_by<void*, size_t>(cudaMalloc, bytes)); });
  define(module, "free", [](Handle pointer) { check(cudaFree(as(pointer))); });
  define(module, "allocate_pinned", [](size_t bytes) {
    return Handle(made_by<void*, size_t, unsigned>(cudaHostAlloc, bytes, cudaHostAllocMapped));
  });
  define(module, "free_pinned", [](Handle pointer) { check(cudaFreeHost(as(pointer))); });
  define(module, "copy", [](Handle to, Handle from, size_t bytes, Handle stream) {
    check(cudaMemcpyAsync(as(to), as(from), bytes, cudaMemcpyDefault, on(stream)));
  });
}

void define_streams(py::module_& module) {
  define(module, "create_stream", [] { return Handle(made_by(cudaStreamCreateWithFlags, cudaStreamNonBlocking)); });
  define(module, "destroy_stream", [](Handle stream) { check(cudaStreamDestroy(on(stream))); });
  define(module, "synchronize_stream", [](Handle stream) { check(cudaStreamSynchronize(on(stream))); });
  // A thread that waits for an event sleeps. Spinning, the default, would take a core from the image decoders.
  define(module, "create_event",
         [] { return Handle(made_by(cudaEventCreateWithFlags, cudaEventDisableTiming | cudaEventBlockingSync)); });
  define(module, "destroy_event", [](Handle event) { check(cudaEventDestroy(as<cudaEvent_t>(event))); });
  define(module, "synchronize_event", [](Handle event) { check(cudaEventSynchronize(as<cudaEvent_t>(event))); });
  define(module, "record_event",
         [](Handle event, Handle stream) { check(cudaEventRecord(as<cudaEvent_t>(event), on(stream))); });
  define(module, "wait_event",
         [](Handle stream, Handle event) { check(cudaStreamWaitEvent(on(stream), as<cudaEvent_t>(event), 0)); });
}

void define_graphs(py::module_& module) {
  // Thread-local, so that other threads may go on allocating and waiting meanwhile.
  define(module, "begin_capture",
         [](Handle stream) { check(cudaStreamBeginCapture(on(stream), cudaStreamCaptureModeThreadLocal)); });
  define(module, "end_capture", [](Handle stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    check(cudaStreamEndCapture(on(stream), &graph));
    const cudaError_t status = cudaGraphInstantiateWithFlags(&runnable, graph, 0);
    check(cudaGraphDestroy(graph));
    check(status);
    return Handle(runnable);
  });
  define(module, "launch_graph",
         [](Handle graph, Handle stream) { check(cudaGraphLaunch(as<cudaGraphExec_t>(graph), on(stream))); });
  define(module, "destroy_graph", [](Handle graph) { check(cudaGraphExecDestroy(as<cudaGraphExec_t>(graph))); });
}

void raise_backend_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const py::object kind = py::module_::import("skysift.errors").attr("BackendError");
    PyErr_Format(kind.ptr(), "CUDA: %s", error.what());
  }
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  py::register_local_exception_translator(raise_backend_error);
  define_attention(module);
  define_detection(module);
  define_devices(module);
  define_memory(module);
  define_streams(module);
  define_graphs(module);
}
