/* The peer of a sweep: libm's float function against its double one, on every float from LO to HI, or on all.
   Build with -DFUNCTION=exp or the like. Prints the worst error in ULP, and its input. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JOIN(name, suffix) name##suffix
#define IN_FLOAT(name) JOIN(name, f)

/* Ranks rise with the value, from the negative NaNs to the positive ones. */
static uint32_t rank_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

static float value_of(uint32_t rank) {
    uint32_t bits = rank >> 31 ? rank ^ 1u << 31 : ~rank;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* 1 / ULP, from the bits: frexp and ldexp would make this an easier peer. */
static double per_ulp(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
    exponent = exponent < -126 ? -126 : exponent > 127 ? 127 : exponent;
    bits = (uint64_t)(1023 + 23 - exponent) << 52;
    memcpy(&value, &bits, sizeof value);
    return value;
}

int main(int count, char **words) {
    if (count != 1 && count != 3) return 2;
    uint32_t first = count == 1 ? 0 : rank_of(strtof(words[1], NULL));
    uint32_t last = count == 1 ? UINT32_MAX : rank_of(strtof(words[2], NULL));
    double worst = 0;
    float worst_at = 0;
    for (uint64_t rank = first; rank <= last; rank++) {
        float x = value_of(rank);
        double want = FUNCTION((double)x);
        double error = fabs(IN_FLOAT(FUNCTION)(x) - want) * per_ulp(want);
        if (error > worst && isfinite(error)) worst = error, worst_at = x;
    }
    printf("%.4f %a\n", worst, worst_at);
    return 0;
}
