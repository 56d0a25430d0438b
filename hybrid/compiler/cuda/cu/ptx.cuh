// The instructions of sm_80 and later that tensor-core products need. Shared addresses are 32 bits.

// Sixteen bytes, or zeros if they do not exist. `from` must be a valid address either way.
INLINE void start_copy(unsigned to, const void *from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(to), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}
INLINE void end_group_of_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int NEWEST_LEFT>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(NEWEST_LEFT) : "memory");
}

// Four 8 x 8 matrices of 16-bit elements. Lanes 8j to 8j + 7 give the rows of the j-th.
INLINE void load_matrices(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}
INLINE void load_transposed_matrices(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}
INLINE unsigned load_word(unsigned at) {
  unsigned word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(at) : "memory");
  return word;
}

// Tensor cores would cut the digits off instead, which shrinks every layer's result a little.
INLINE unsigned rounded_to_tf32(unsigned bits) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(float_from_bits(bits)));
  return rounded;
}

// sums (16 x 8) += a (16 rows) @ b (8 columns), over 32 bytes of depth.
template <class Stored>
INLINE void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if (sizeof(Stored) == 2 && (Stored)-1 < 0)  // bfloat16 is the signed one.
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  else if (sizeof(Stored) == 2)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
