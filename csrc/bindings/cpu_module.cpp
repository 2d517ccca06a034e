// skysift._cpu. Its only caller, skysift.ops, checks shapes and values first.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "cpu/ops.h"

namespace py = pybind11;
using namespace skysift;

namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <typename T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

template <typename Work>
auto without_gil(Work work) {
  py::gil_scoped_release released;
  return work();
}

Array<double> iou_matrix(const Array<double>& a, const Array<double>& b) {
  Array<double> out({a.shape(0), b.shape(0)});
  double* values = out.mutable_data();
  without_gil([&] { cpu::iou_matrix(a.data(), a.shape(0), b.data(), b.shape(0), values); });
  return out;
}

Array<int64_t> nms(const Array<double>& boxes, const Array<double>& scores, const Array<int64_t>& groups,
                   double threshold, bool diou) {
  const Metric metric = diou ? Metric::kDiou : Metric::kIou;
  return to_array(without_gil(
      [&] { return cpu::nms(boxes.data(), scores.data(), groups.data(), boxes.shape(0), threshold, metric); }));
}

py::tuple decode(const std::vector<Array<float>>& heads, const std::vector<std::array<float, 3>>& levels,
                 float min_score) {
  cpu::Candidates found;
  without_gil([&] {
    for (size_t i = 0; i < heads.size(); ++i) {
      const Array<float>& head = heads[i];
      const auto [stride, anchor_w, anchor_h] = levels.at(i);
      cpu::decode(head.data(), head.shape(0), head.shape(1), head.shape(2), {stride, anchor_w, anchor_h}, min_score,
                  found);
    }
  });
  return py::make_tuple(to_array(found.boxes), to_array(found.scores), to_array(found.class_ids));
}

py::tuple intersections(const Array<double>& a, const Array<int64_t>& groups_a, const Array<double>& b,
                        const Array<int64_t>& groups_b) {
  const cpu::Intersections found = without_gil([&] {
    return cpu::intersections({a.data(), groups_a.data(), a.shape(0)}, {b.data(), groups_b.data(), b.shape(0)});
  });
  return py::make_tuple(to_array(found.first), to_array(found.second), to_array(found.areas));
}

// Both are (rows, columns, 3), and each of their rows is contiguous.
void copy_rows(py::array_t<uint8_t, 0> to, const py::array_t<uint8_t, 0>& from) {
  uint8_t* target = to.mutable_data();
  without_gil([&] {
    cpu::copy_rows(target, to.strides(0), from.data(), from.strides(0), from.shape(0), from.shape(1) * from.shape(2));
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.def("iou_matrix", &iou_matrix);
  module.def("copy_rows", &copy_rows);
  module.def("nms", &nms);
  module.def("decode", &decode);
  module.def("intersections", &intersections);
}
