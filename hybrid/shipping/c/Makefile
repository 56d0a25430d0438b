# The plan suits @@vectors. Any other ARCH gives right results, more slowly.

ARCH ?= @@arch
override CFLAGS := @@flags $(ARCH) $(CFLAGS)
OBJECTS := $(patsubst %.c,%.o,@@sources)

example: example.o @@library
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm

@@library: $(OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

example.o $(OBJECTS): model.h

clean:
	$(RM) example example.o @@library $(OBJECTS)

.PHONY: clean
