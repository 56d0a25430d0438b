// On a GPU the team that runs a routine is a block.

typedef Slots Call;

#define TEAM THREADS
#define MEMBER ((int)threadIdx.x)
#define SHARED __shared__

INLINE void meet() { __syncthreads(); }
INLINE int any_member(int holds) { return __syncthreads_or(holds); }
INLINE Index next_ticket(unsigned long long *tickets) { return atomicAdd(tickets, 1ULL); }
