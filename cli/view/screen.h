/* screen.h: takes over the terminal, reads keys, and gives the terminal back however we end. */
#ifndef CLI_VIEW_SCREEN_H
#define CLI_VIEW_SCREEN_H

enum key {
    KEY_NONE,
    KEY_QUIT,
    KEY_UP,
    KEY_DOWN,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN
};

struct screen_size {
    int lines;
    int columns;
};

struct screen_size screen_size(void); /* 24 by 80 if stdout does not say. */

void screen_open(void);
void screen_close(void);

/* Gives KEY_NONE when it is time to draw again. A fatal signal closes the screen and ends us. */
enum key screen_wait(int timeout_ms);

#endif
