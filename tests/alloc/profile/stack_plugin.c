/* Its builds have the same instructions at the same addresses, but frames of different sizes. */
void call(void (*action)(void))
{
    volatile char buffer[FRAME_BYTES];

    buffer[500] = 0;
    action();
    buffer[500]++;
}
