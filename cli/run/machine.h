/* machine.h: clocks, and what the kernel says of the machine as a whole. */
#ifndef CLI_RUN_MACHINE_H
#define CLI_RUN_MACHINE_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

uint64_t machine_now_ms(void);
uint64_t machine_own_cpu_us(void);
struct timespec machine_span(long delay_ms);
void machine_sleep_ms(long delay_ms);

/* Asks for the processor soon after each wake-up, though for no greater share of it. */
void machine_ask_for_short_turns(void);

size_t machine_processor_count(void); /* Those that we may run on. */
uint64_t machine_page_bytes(void);
uint64_t machine_shared_bytes(void); /* All shared memory and files in tmpfs. Cheap. */
uint64_t machine_merged_bytes(void); /* What merging equal pages has saved. */

#endif
