"""Factorizations of batches of float64 matrices. Each function plans one, for operands of any strides.

products      `C -= A @ B` inside a kernel, where the blocked algorithms spend their time
triangular    LU, Cholesky and substitution
householder   QR, and products with reflectors
condensed     the reductions to tridiagonal and bidiagonal form
spectral      eigenvalues and singular values of those forms, by the QR iteration
exponential   the matrix exponential
"""
