// Structs whose layouts Rust must be given exactly.
#include "point.cuh"

enum class Axis : unsigned char { X, Y = 200 };
enum Sign { MINUS = -1, PLUS = 1 };

struct Empty {};
struct Tagged : Empty {
  char type;
};

namespace geometry {
template <int N> struct alignas(32) Path : Tagged {
  static constexpr int LENGTH = N;
  Point points[N];
  Axis axis;
  const Path* next;
  double scale;
};
}

extern "C" __global__ void measure(const __grid_constant__ geometry::Path<2> path, Sign sign, const Point* origin,
                                   double* out) {
  auto along = [&](Point point) { return path.axis == Axis::Y ? point.y : point.x; };
  *out = sign * path.scale * (along(path.points[1]) - along(*origin)) + path.type + !!path.next;
}

typedef union {
  float number;
  unsigned bits;
} Word;
struct Flags {
  unsigned low : 4, high : 4;
};
#pragma pack(1)
struct Packed {
  char first;
  int second;
};
#pragma pack()

extern "C" __global__ void unpack(Word word, Flags flags, Packed packed, Empty, unsigned* out) {
  *out = word.bits + flags.high + packed.second;
}

#define EIGHT(p) int p##0, int p##1, int p##2, int p##3, int p##4, int p##5, int p##6, int p##7
extern "C" __global__ void many(int* out, EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d)) { *out = a0 + d7; }
