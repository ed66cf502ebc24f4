/* Gradient ascent on the function that call_from_c.py exports. */
#include <stdio.h>

#include "reach.h"

int main(void) {
    double angle = 0.3, metres = 0, slope = 0;
    for (int step = 0; step < 100; step++) {
        angle += 0.005 * slope;
        int status = reach(angle, 0.02, &metres, &slope, NULL);
        if (status) {
            fprintf(stderr, "%s\n", reach_error(status));
            return 1;
        }
    }
    printf("%.17g %.17g\n", angle, metres);
    return 0;
}
