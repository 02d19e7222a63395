// A template that the program and its plug-in both instantiate, and so both register.
#pragma once

template <int Step>
__global__ void advance(int* cell) {
  *cell += Step;
}
