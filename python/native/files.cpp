#include "zubda/files.h"

#include <nanobind/ndarray.h>

#include "calls.h"

namespace zubda::python {
namespace {

using Place = std::filesystem::path;

/// Leaves the other keywords to the caller.
Destination destination_of(const Place& folder, Keywords& given) {
  Destination destination = {folder};
  given.take("force", destination.force).take("threads", destination.threads);
  return destination;
}

template <std::string (*kWrite)(const std::string&, const Destination&, bool)>
std::string write_folder(const Place& model, const Place& folder, bool variant, const nb::dict& options) {
  Keywords given(options);
  const Destination destination = destination_of(folder, given);
  given.finish();
  return released([&] { return kWrite(model, destination, variant); });
}

std::string quantize_folder(const Place& model, const Place& folder, const nb::dict& options) {
  Keywords given(options);
  const Destination destination = destination_of(folder, given);
  QuantizeGoal goal;
  given.take("max_size", goal.max_size)
      .take("fit", goal.fit)
      .take("ram", goal.ram)
      .take("context", goal.context)
      .take("max_kld", goal.max_kld)
      .take("max_drop", goal.max_drop)
      .take("method", goal.method)
      .take("data", goal.data)
      .take("cache", goal.cache)
      .take("calibration_tokens", goal.calibration_tokens)
      .take("training_tokens", goal.training_tokens)
      .take("epochs", goal.epochs)
      .take("bits", goal.bits)
      .take("steps", goal.steps)
      .take("teacher", goal.teacher)
      .finish();
  return released([&] { return quantize(model, destination, goal); });
}

}  // namespace

void bind_files(nb::module_& module) {
  using Tensor = TensorReader::Tensor;
  module.def("inspect", [](const Place& model, bool tensors) {
    return released([&] { return inspect(model, tensors); });
  });
  module.def("pack", write_folder<pack>);
  module.def("unpack", write_folder<unpack>);
  module.def("quantize", quantize_folder);
  module.def("open_tensors",
             [](const Place& model) { return released([&] { return TensorReader(model); }); });
  nb::class_<Tensor>(module, "Tensor")
      .def_ro("name", &Tensor::name)
      .def_ro("type", &Tensor::type)
      .def_ro("shape", &Tensor::shape)
      .def_ro("bytes", &Tensor::bytes);
  nb::class_<TensorReader>(module, "TensorReader")
      .def("tensors", &TensorReader::tensors)
      .def("read", [](const TensorReader& reader, const std::string& name,
                      const nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>& out) {
        run_released([&] { reader.read(name, std::as_writable_bytes(std::span(out.data(), out.size()))); });
      });
}

}  // namespace zubda::python
