// Runs a reidsdk model file with ONNX Runtime. The graph itself normalises the pixels.
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <memory>
#include <stdexcept>

#include "embed.h"

Network open_network(const char* path) {
  if (!path) throw std::runtime_error("give the path of a reidsdk .onnx model");
  static Ort::Env environment;
  const auto session = std::make_shared<Ort::Session>(
      environment, std::filesystem::path(path).c_str(), Ort::SessionOptions());
  const auto in = session->GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  const auto out = session->GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  const int height = in.at(1), width = in.at(2), dimension = out.at(1);

  return {
      height, width, dimension, [=](std::span<std::uint8_t> crops) {
        const std::int64_t shape[] = {std::ssize(crops) / (height * width * 3), height, width, 3};
        const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
        const auto input = Ort::Value::CreateTensor(memory, crops.data(), crops.size(), shape, 4);
        const char *input_name = "crops", *output_name = "vectors";
        const auto output = session->Run({}, &input_name, &input, 1, &output_name, 1);
        const float* values = output[0].GetTensorData<float>();
        return std::vector<float>(values, values + shape[0] * dimension);
      }};
}
