#include "cli/view/screen.h"

#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/common/signals.h"
#include <stdio.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor and no wrapping of long lines; and back. */
#define ENTER_SEQUENCE "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SEQUENCE "\033[?7h\033[?25h\033[?1049l"

static struct termios saved_modes;
static bool has_keyboard;
static int signal_descriptor = -1;

struct screen_size screen_size(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0)
        return (struct screen_size){24, 80};
    return (struct screen_size){size.ws_row, size.ws_col};
}

static void take_signals(void)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGALRM,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};
    sigset_t taken;

    sigemptyset(&taken);
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        sigaddset(&taken, numbers[i]);
    signal_descriptor = signalfd(-1, &taken, SFD_CLOEXEC);
    if (signal_descriptor < 0)
        fail("cannot wait for signals: %s", strerror(errno));
    sigprocmask(SIG_BLOCK, &taken, NULL);
}

void screen_open(void)
{
    /* In the background this stops us, before we save modes that belong to the shell. */
    tcdrain(STDIN_FILENO);
    if (signal_descriptor < 0)
        take_signals();

    has_keyboard = tcgetattr(STDIN_FILENO, &saved_modes) == 0;
    if (has_keyboard) {
        struct termios modes = saved_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    fputs(ENTER_SEQUENCE, stdout);
}

void screen_close(void)
{
    fputs(LEAVE_SEQUENCE, stdout);
    fflush(stdout);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
}

static enum key read_signal(void)
{
    struct signalfd_siginfo info;

    if (read(signal_descriptor, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGWINCH)
        return KEY_NONE;
    screen_close();
    signal_obey((int)info.ssi_signo);
    screen_open();
    return info.ssi_signo == SIGTSTP ? KEY_NONE : KEY_QUIT;
}

/* Takes one byte. An escape sequence gives its key at its last byte. */
static enum key read_key(void)
{
    static const struct {
        const char *text;
        enum key key;
    } keys[] = {
        {"q", KEY_QUIT},
        {"Q", KEY_QUIT},
        {"k", KEY_UP},
        {"\033[A", KEY_UP},
        {"j", KEY_DOWN},
        {"\033[B", KEY_DOWN},
        {"\033[5~", KEY_PAGE_UP},
        {"\033[6~", KEY_PAGE_DOWN},
        {" ", KEY_PAGE_DOWN},
    };
    static char recent[4];

    memmove(recent, recent + 1, sizeof(recent) - 1);
    if (read(STDIN_FILENO, &recent[sizeof(recent) - 1], 1) != 1)
        return KEY_QUIT;
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++) {
        size_t length = strlen(keys[i].text);
        if (memcmp(recent + sizeof(recent) - length, keys[i].text, length) == 0)
            return keys[i].key;
    }
    return KEY_NONE;
}

enum key screen_wait(int timeout_ms)
{
    struct pollfd sources[] = {
        {.fd = signal_descriptor, .events = POLLIN},
        {.fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN},
    };
    enum key key = KEY_NONE;

    /* After the first byte, take only what has already arrived. */
    for (; key == KEY_NONE && poll(sources, ARRAY_COUNT(sources), timeout_ms) > 0; timeout_ms = 0)
        key = sources[0].revents != 0 ? read_signal() : read_key();
    return key;
}
