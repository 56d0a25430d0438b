// On a CPU the team that runs a routine is one thread.

typedef const Frame *Call;

enum { TEAM = 1, MEMBER = 0 };
#define SHARED

INLINE float infinity(void) { return __builtin_inff(); }
INLINE void meet(void) {}
INLINE int any_member(int holds) { return holds; }
INLINE Index next_ticket(unsigned long long *tickets) { return (*tickets)++; }
