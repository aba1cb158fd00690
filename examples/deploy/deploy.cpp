// Runs the package that export.py wrote, without Python: deploy model.pt2 [cuda] < graph.txt
//
// The input has the number of nodes, four features for each node, and then a source and a
// destination for each edge. Nothing here names gnnc: linking gnnc::torch registers its operators.

#include <ATen/ops/from_blob.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>
#include <vector>

constexpr int64_t kFeatures = 4;

static void run(const char *package, const at::Device &device) {
  int64_t nodes = 0;
  std::vector<float> features;
  std::vector<int64_t> ends;
  std::cin >> nodes;
  for (float feature = 0; std::ssize(features) / kFeatures < nodes && std::cin >> feature;)
    features.push_back(feature);
  for (int64_t end = 0; std::cin >> end;)
    ends.push_back(end);
  if (!std::cin.eof() || std::ssize(features) / kFeatures != nodes || nodes < 1 || ends.size() % 2)
    throw std::runtime_error("the input must be a count of nodes, their features, and edges");

  at::Tensor x = at::from_blob(features.data(), {nodes, kFeatures});
  at::Tensor pairs = at::from_blob(ends.data(), {std::ssize(ends) / 2, 2}, at::kLong);
  // A package takes tensors with the strides that they had at the export.
  std::vector inputs{x.to(device), pairs.t().contiguous().to(device)};

  torch::inductor::AOTIModelPackageLoader model(package);
  at::Tensor scores = model.run(inputs)[0].cpu();
  auto rows = scores.accessor<float, 2>();
  for (int64_t node = 0; node < nodes; ++node)
    std::cout << rows[node][0] << ' ' << rows[node][1] << '\n';
}

int main(int argc, char **argv) {
  if (argc < 2) {
    std::cerr << "usage: deploy model.pt2 [cuda] < graph.txt\n";
    return 2;
  }
  try {
    run(argv[1], at::Device(argc > 2 ? argv[2] : "cpu"));
  } catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
