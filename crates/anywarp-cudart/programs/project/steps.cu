#include "step.h"

void step(int* cell) { advance<STEP><<<1, 1>>>(cell); }
