// Crop, search and END from C++. It draws two cameras' frames of the same four people, and finds
// each person of the second among the boxes of the first. It exits with 1 if a match is wrong.
#include <reidsdk/index.h>
#include <reidsdk/resize.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <random>

#include "embed.h"

namespace {

constexpr int kHeight = 1080, kWidth = 1920, kPeople = 4;

struct Scene {
  std::vector<std::uint8_t> bgr = std::vector<std::uint8_t>(kHeight * kWidth * 3);
  std::vector<reidsdk::Box> boxes;  // box i shows person i % kPeople
};

// What a video decoder and a detector would give.
Scene draw_scene(int count, unsigned seed) {
  constexpr int kClothes[kPeople][2][3] = {{{30, 30, 200}, {120, 50, 20}},
                                           {{40, 170, 40}, {210, 210, 210}},
                                           {{20, 200, 220}, {25, 25, 25}},
                                           {{200, 90, 30}, {90, 150, 190}}};
  std::minstd_rand random(seed);
  Scene scene;
  for (int i = 0; i < count; ++i) {
    const int left = i % 12 * 160, top = i / 12 * 400;
    const int height = 150 + random() % 200, width = height * 2 / 5, light = random() % 25;
    scene.boxes.push_back({1.0 * left, 1.0 * top, 1.0 * left + width, 1.0 * top + height});
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width * 3; ++x) {
        scene.bgr[((top + y) * kWidth + left) * 3 + x] =
            kClothes[i % kPeople][y > height / 2][x % 3] + light + random() % 10;
      }
    }
  }
  return scene;
}

std::vector<float> embed(const Network& network, const Scene& scene) {
  std::vector<std::uint8_t> crops(scene.boxes.size() * network.height * network.width * 3);
  std::vector<std::uint8_t> valid(scene.boxes.size());
  const auto frame = reidsdk::Image::bgr(scene.bgr.data(), kHeight, kWidth, kWidth * 3);
  reidsdk::crop_and_resize(frame, scene.boxes, network.height, network.width, crops, valid);
  if (std::ranges::count(valid, 0)) throw std::runtime_error("a box lies outside the frame");
  return network.embed(crops);
}

// Prints the matches, and returns how many are of another person.
int report(const char* method, const reidsdk::Matches& matches) {
  int wrong = 0;
  for (int query = 0; query < matches.indices.rows; ++query) {
    std::printf("%-6s person %d:", method, query);
    for (int rank = 0; rank < matches.indices.columns; ++rank) {
      const int row = static_cast<int>(matches.indices[query][rank]);
      std::printf("  box %2d (%.4f)", row, matches.distances[query][rank]);
      wrong += row % kPeople != query;
    }
    std::puts("");
  }
  return wrong;
}

}  // namespace

int main(int count, char** arguments) try {
  const Network network = open_network(count > 1 ? arguments[1] : nullptr);
  const std::vector<float> known = embed(network, draw_scene(24, 1));
  const std::vector<float> seen = embed(network, draw_scene(kPeople, 2));

  reidsdk::Index index(network.dimension);
  index.add({known.data(), 24, network.dimension});
  const reidsdk::Vectors queries{seen.data(), kPeople, network.dimension};
  int wrong = report("cosine", index.search(queries, 3));
  wrong += report("END", index.search(queries, 3, reidsdk::End{.t = 2, .m = 4, .c = 1}));
  return wrong > 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
