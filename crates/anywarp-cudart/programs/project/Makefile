# A build as projects write it: objects, an archive, a device link, and a plug-in. Run with -f.
VPATH = $(dir $(firstword $(MAKEFILE_LIST)))
NVCC = nvcc
FLAGS = -std=c++17 -O2 -arch=sm_80 -Xcompiler -fPIC,-Wall -DSTEP=3,ROUNDS=2

all: app plugin.so

app: main.o link.o libsteps.a
	$(NVCC) $(FLAGS) main.o link.o -L. -lsteps -ldl -o $@

plugin.so: plugin.cu
	$(NVCC) $(FLAGS) -G -shared $< -o $@

libsteps.a: steps.o
	$(AR) rcs $@ $^

link.o: steps.o
	$(NVCC) $(FLAGS) -dlink $^ -o $@

steps.o: steps.cu
	$(NVCC) $(FLAGS) -MMD -dc $< -o $@

main.o: main.cpp
	$(NVCC) $(FLAGS) -c $< -o $@
