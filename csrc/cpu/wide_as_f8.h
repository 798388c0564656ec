// Wide, for the levels whose widest register holds no more than an F8. Included as kernels_source.h
// is.

using Wide = F8;
constexpr int kWide = kLanes;
constexpr int kDenseRows = 3;

inline Wide load_wide(const float* from) { return load(from); }
inline Wide splat_wide(float x) { return splat(x); }
inline Wide load_each(const float* const* from, int64_t column) { return load(from[0] + column); }
inline Wide load_repeated(const float* from) { return load(from); }
inline void sum_each(const Wide (&x)[4], float* to) { sum4(x[0], x[1], x[2], x[3], to); }
