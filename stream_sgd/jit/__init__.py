"""How Python becomes machine code here, and the instructions that numba lacks."""
