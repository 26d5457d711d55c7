#include "encoders/exporting/onnx_document.h"

#include <onnx.pb.h>

#include "base/error.h"
#include "zubda/version.h"

namespace zubda::encoders {
namespace {

/// The first with LayerNormalization, and what TensorRT 8.6 reads.
constexpr int kOperatorSet = 17;
constexpr int kIrVersion = 8;

void describe(::onnx::ValueInfoProto& info, const std::string& name, OnnxDocument::Type type,
              const std::vector<OnnxDocument::Dimension>& shape) {
  info.set_name(name);
  ::onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type));
  for (const OnnxDocument::Dimension& size : shape) {
    ::onnx::TensorShapeProto::Dimension& added = *tensor.mutable_shape()->add_dim();
    size.index() == 0 ? added.set_dim_value(std::get<0>(size)) : added.set_dim_param(std::get<1>(size));
  }
}

}  // namespace

OnnxDocument::OnnxDocument() : model_(std::make_unique<::onnx::ModelProto>()) {
  model_->set_ir_version(kIrVersion);
  model_->set_producer_name("zubda");
  model_->set_producer_version(std::string(version()));
  model_->add_opset_import()->set_version(kOperatorSet);
  model_->mutable_graph()->set_name("model");
}

OnnxDocument::~OnnxDocument() = default;

std::string OnnxDocument::input(const std::string& name, Type type, const std::vector<Dimension>& shape) {
  describe(*model_->mutable_graph()->add_input(), name, type, shape);
  return name;
}

void OnnxDocument::output(const std::string& name, const std::string& value,
                          const std::vector<Dimension>& shape) {
  node("Identity", {value});
  model_->mutable_graph()->mutable_node()->rbegin()->set_output(0, name);
  describe(*model_->mutable_graph()->add_output(), name, Type::kFloat, shape);
}

std::string OnnxDocument::node(const std::string& op, const std::vector<std::string>& inputs,
                               const Attributes& attributes) {
  ::onnx::NodeProto& added = *model_->mutable_graph()->add_node();
  added.set_op_type(op);
  added.set_name(fmt::format("{}_{}", op, model_->graph().node_size()));
  added.add_output(added.name() + "_out");
  for (const std::string& name : inputs) added.add_input(name);
  for (const auto& [name, value] : attributes) {
    ::onnx::AttributeProto& attribute = *added.add_attribute();
    attribute.set_name(name);
    if (const auto* whole = std::get_if<int64_t>(&value)) {
      attribute.set_type(::onnx::AttributeProto::INT);
      attribute.set_i(*whole);
    } else if (const auto* number = std::get_if<float>(&value)) {
      attribute.set_type(::onnx::AttributeProto::FLOAT);
      attribute.set_f(*number);
    } else {
      attribute.set_type(::onnx::AttributeProto::INTS);
      for (const int64_t each : std::get<Integers>(value)) attribute.add_ints(each);
    }
  }
  return added.output(0);
}

std::string OnnxDocument::constant(Type type, const Integers& shape, std::span<const std::byte> bytes) {
  ::onnx::TensorProto& tensor = *model_->mutable_graph()->add_initializer();
  tensor.set_name(fmt::format("constant_{}", model_->graph().initializer_size()));
  tensor.set_data_type(static_cast<int>(type));
  for (const int64_t size : shape) tensor.add_dims(size);
  tensor.set_raw_data(bytes.data(), bytes.size());
  return tensor.name();
}

void OnnxDocument::add_property(const std::string& key, const std::string& value) {
  ::onnx::StringStringEntryProto& entry = *model_->add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

uint64_t OnnxDocument::write(AtomicFile& file) const {
  if (model_->ByteSizeLong() > INT32_MAX) fail("an ONNX file holds at most 2 GB; quantize the model first");
  const std::string bytes = model_->SerializeAsString();
  file.append(bytes);
  return bytes.size();
}

}  // namespace zubda::encoders
