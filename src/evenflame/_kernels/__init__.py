"""Kernel generators, one for each family of operators. They see plain buffers, never tensors.

gemm/, microkernel, macrokernel, packing    matrix products: blocked GEMM, GEMV and split-K
convolution/                                implicit GEMM, Winograd, depthwise
attention/                                  flash attention, and attention for decoding
integer/                                    int8 GEMM and convolution
lines/                                      the skeleton of reductions, softmax, norms and scans
factorizations/, fourier/                   LU, Cholesky, QR, eigenvalues and SVD; the FFT
functions/                                  the vector math library: exp, log, sin and the rest
"""
