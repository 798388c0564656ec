#include "cuda/sketch.h"

#include <algorithm>

namespace reidsdk::cuda {

// Any centre is right. The mean of this many rows leaves them within 0.4 % of their shortest.
Array<float> CodedRows::mean_of(Rows rows) const {
  const int64_t count = std::min<int64_t>(rows.count, 128);
  Lists spread;
  for (int64_t i = 0; i < count; ++i) spread.push(i * rows.count / count, 1.0f / count);
  spread.close();
  const UploadedLists lists(gpu_, spread);
  Array<float> mean = gpu_.allocate<float>(rows.width);
  gpu_.run(Combine{rows, lists, nullptr, false, {mean, 1, rows.width, rows.width}});
  return mean;
}

void CodedRows::update(Rows rows, std::span<const int32_t> changed) {
  if (rows.count == 0) return;
  const Current current(gpu_.number);
  const int64_t padded = round_up(rows.count, kRowPanel);
  const int64_t news = rows.count - count_ + std::ssize(changed);
  // Starting again once as many rows are new as were there keeps the centre true at a constant
  // cost a row.
  const bool afresh = news >= recentre_in_ || rows.width != width_ || rows.count < count_;
  const int64_t kept = afresh ? 0 : count_;

  // All that can run out of memory comes first, so that a failure leaves the sketch as it was.
  const Array<float> centre = afresh ? mean_of(rows) : centre_;
  const Array<int32_t> chosen = afresh ? Array<int32_t>() : gpu_.upload(changed);
  if (padded > room_ || rows.width != width_) {
    const int64_t room = afresh ? padded : round_up(padded + padded / 4, kRowPanel);
    const auto codes = gpu_.allocate<std::uint32_t>(code_words(room, rows.width));
    const auto terms = gpu_.allocate<RowTerms>(room);
    gpu_.copy<std::uint32_t>(codes_, code_words(round_up(kept, kRowPanel), rows.width), codes);
    gpu_.copy<RowTerms>(terms_, kept, terms);
    codes_ = codes, terms_ = terms, room_ = room;
  }
  centre_ = centre, count_ = rows.count, width_ = rows.width;
  recentre_in_ = afresh ? rows.count : recentre_in_ - news;

  if (rows.count > kept) {
    gpu_.run(CodeRows{rows, nullptr, kept, padded - kept, centre_, codes_, terms_});
  }
  if (chosen) gpu_.run(CodeRows{rows, chosen, 0, std::ssize(changed), centre_, codes_, terms_});
}

}  // namespace reidsdk::cuda
