/* Run each plan listed in plans.h on arguments from standard input, and write its results to standard output. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef int64_t Entry(int64_t *, void *, void *, int64_t, int64_t *);
typedef struct {
    Entry *prepare, *run;
    int64_t prepared, temporaries, scratch;
} Plan;

#include "plans.h"

enum { THREADS = 3, MOST_ARGUMENTS = 256 };

static void read_into(void *place, int64_t size) {
    if (size && fread(place, size, 1, stdin) != 1) exit(2);
}

static int64_t read_word(void) {
    int64_t word;
    read_into(&word, sizeof word);
    return word;
}

static void *allocate(int64_t size) { return aligned_alloc(64, size / 64 * 64 + 64); }

static void replay(const Plan *plan) {
    int64_t arguments[MOST_ARGUMENTS], sizes[MOST_ARGUMENTS], failure[2];
    int64_t operands = read_word(), count = operands + read_word();
    for (int64_t at = 0; at < count; at++) {
        sizes[at] = read_word();
        arguments[at] = sizes[at] < 0 ? read_word() : (int64_t)allocate(sizes[at]);
        if (at < operands && sizes[at] > 0) read_into((void *)arguments[at], sizes[at]);
    }
    void *prepared = allocate(plan->prepared), *workspace = allocate(plan->temporaries + THREADS * plan->scratch);
    if (plan->prepare(arguments, prepared, workspace, THREADS, failure)) exit(3);
    if (plan->run(arguments, prepared, workspace, THREADS, failure)) exit(4);
    for (int64_t at = operands; at < count; at++) fwrite((void *)arguments[at], sizes[at], 1, stdout);
}

int main(void) {
    for (size_t at = 0; at < sizeof plans / sizeof *plans; at++) replay(&plans[at]);
    return 0;
}
