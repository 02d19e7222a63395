// What the two files of a program with relocatable device code share.
#pragma once
#include "common.h"

extern __device__ int weights[4];
extern __constant__ int bias;
extern __managed__ int calls;
__device__ int weigh(int value);
__global__ void finish(int* cell);

template <class T>
__device__ __noinline__ T twice(T value) { return value + value; }

template <int Step>
__global__ void advance(int* cell) { *cell += Step; }

void advance_elsewhere(int* cell);
