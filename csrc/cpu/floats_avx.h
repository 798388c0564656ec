// Eight floats in one AVX register, for both x86 levels. Included as kernels_source.h is.

using F8 = __m256;

inline F8 load(const float* from) { return _mm256_loadu_ps(from); }
inline void store(float* to, F8 x) { _mm256_storeu_ps(to, x); }
inline F8 splat(float x) { return _mm256_set1_ps(x); }
inline F8 add(F8 a, F8 b) { return _mm256_add_ps(a, b); }
inline F8 sub(F8 a, F8 b) { return _mm256_sub_ps(a, b); }
inline F8 mul(F8 a, F8 b) { return _mm256_mul_ps(a, b); }
inline F8 fma(F8 a, F8 b, F8 c) { return _mm256_fmadd_ps(a, b, c); }
inline F8 min(F8 a, F8 b) { return _mm256_min_ps(a, b); }
inline F8 max(F8 a, F8 b) { return _mm256_max_ps(a, b); }
inline unsigned at_most(F8 a, F8 b) {
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)));
}

// x in the lanes whose bit is set, and infinity in the others.
inline F8 only(unsigned bits, F8 x) {
  const __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(bits)),
                                          _mm256_set_epi32(24, 25, 26, 27, 28, 29, 30, 31));
  return _mm256_blendv_ps(splat(INFINITY), x, _mm256_castsi256_ps(signs));
}

inline void sum4(F8 a, F8 b, F8 c, F8 d, float* to) {
  const F8 ac = add(_mm256_blend_ps(a, c, 0xF0), _mm256_permute2f128_ps(a, c, 0x21));
  const F8 bd = add(_mm256_blend_ps(b, d, 0xF0), _mm256_permute2f128_ps(b, d, 0x21));
  const F8 pairs = add(_mm256_unpacklo_ps(ac, bd), _mm256_unpackhi_ps(ac, bd));
  const __m128 ab = _mm256_castps256_ps128(pairs), cd = _mm256_extractf128_ps(pairs, 1);
  _mm_storeu_ps(to, _mm_add_ps(_mm_movelh_ps(ab, cd), _mm_movehl_ps(cd, ab)));
}

inline int32_t word(const std::int8_t* from) {
  int32_t value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
