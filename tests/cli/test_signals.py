"""run: signals, the terminal and job control."""

import os
import shlex
import signal

from harness import (PATIENCE_S, PYTHON, CommandTest, run, shell, state_of, wait_until,
                     with_a_child)

# Prints each signal's name, and whether the terminal or a process sent it.
ECHO_SIGNALS = [PYTHON, "-uSc", """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if "own-group" in sys.argv:
    os.setpgid(0, 0)
if "signal-group" in sys.argv:
    os.kill(0, signal.SIGRTMIN)
print("ready")
while True:
    info = signal.sigwaitinfo(signal.valid_signals())
    print(signal.Signals(info.si_signo).name, "from", "process" if info.si_pid else "terminal")
"""]
PRINT_PID_AND_WAIT = shell("echo $$; read line")


class Signals(CommandTest):
    wrap = staticmethod(run)

    def start(self, options, command):
        return self.spawn(self.wrap(options, command))

    def test_signals_are_passed_on(self):
        job = self.start("", ECHO_SIGNALS)
        self.assertEqual(job.line(), "ready")
        for name in "HUP INT QUIT TERM USR1 USR2 ALRM PIPE WINCH TSTP CONT RTMIN".split():
            job.send_signal(signal.Signals["SIG" + name])
            self.assertEqual(job.line(), f"SIG{name} from process")

    def test_fatal_signal_ends_the_command_too(self):
        for number in [signal.SIGTERM, signal.SIGKILL]:
            job = self.start("", PRINT_PID_AND_WAIT)
            pid = job.line()
            job.send_signal(number)
            self.assertEqual(job.wait(PATIENCE_S), -number)
            wait_until(lambda: state_of(pid) == "Z", "the command has ended")

    def test_command_inherits_ignored_and_blocked_signals(self):
        def prepare():
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

        show = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
        self.assertEqual(*(self.call(command, preexec_fn=prepare).stdout
                           for command in [show, self.wrap("", show)]))

    def test_command_stopped_and_continued_behind_our_back_still_ends_the_run(self):
        job = self.start("", PRINT_PID_AND_WAIT)
        pid = int(job.line())
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: state_of(pid) == "T", "the command has stopped")
        os.kill(pid, signal.SIGCONT)
        job.proceed()
        self.assertEqual(job.finish(), (0, ""))

    def test_signal_from_the_command_to_its_group_is_not_sent_back(self):
        job = self.start("", [*ECHO_SIGNALS, "signal-group"])
        self.assertEqual([job.line(), job.line()], ["ready", "SIGRTMIN from process"])
        # Real-time signals never merge, and the lower comes first.
        job.send_signal(signal.SIGRTMAX)
        self.assertEqual(job.line(), "SIGRTMAX from process")

    def test_orphans_are_reaped(self):
        job = self.start("", shell("(true & echo $!); read line"))
        orphan = job.line()
        wait_until(lambda: not os.path.exists(f"/proc/{orphan}"), "the orphan is reaped")
        self.assertIsNone(job.poll())


class Terminal(CommandTest):
    wrap = staticmethod(run)

    def test_command_has_the_terminal(self):
        job, terminal = self.spawn_on_terminal(
            self.wrap("", shell("test -t 0 -a -t 1 -a -t 2 && read x </dev/tty && echo got $x")))
        terminal.type("hello\n")
        terminal.expect("got hello")
        self.assertEqual(job.wait(PATIENCE_S), 0)

    def test_ctrl_c_arrives_once(self):
        job, terminal = self.spawn_on_terminal(self.wrap("", ECHO_SIGNALS))
        terminal.expect("ready")
        # Stopped, we could only pass on a second SIGINT after the first was taken: none merge.
        job.send_signal(signal.SIGSTOP)
        terminal.type("\x03")
        terminal.expect("SIGINT from terminal")
        job.send_signal(signal.SIGCONT)
        self.assertNotIn("SIGINT", terminal.expect("SIGCONT"))

    def test_ctrl_c_reaches_a_command_that_left_the_process_group(self):
        _, terminal = self.spawn_on_terminal(self.wrap("", [*ECHO_SIGNALS, "own-group"]))
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("SIGINT from process")

    def test_hang_up_reaches_the_command_when_we_lead_the_session(self):
        job, terminal = self.spawn_on_terminal(self.wrap("", shell("echo ready; exec sleep 600")))
        terminal.expect("ready")
        terminal.hang_up()
        self.assertEqual(job.wait(PATIENCE_S), -signal.SIGHUP)

    def test_ctrl_z_and_fg_work_in_a_shell(self):
        _, terminal = self.spawn_on_terminal(["bash", "--norc", "--noediting", "-i"])
        job = self.wrap("", shell("echo $((6*7)); read word; echo got $word; exit 3"))
        terminal.type(shlex.join(job) + "\n")
        terminal.expect("42\r\n")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg; echo status $?\nhello\n")
        terminal.expect("got hello")
        terminal.expect("status 3")

    def test_command_that_stops_only_itself_gives_the_shell_its_terminal_back(self):
        _, terminal = self.spawn_on_terminal(["bash", "--norc", "--noediting", "-i"])
        job = self.wrap("", shell("for i in $(seq 20); do kill -TSTP $$; done; exit 3"))
        for line in [shlex.join(job), *["fg"] * 19]:
            terminal.type(line + "\n")
            terminal.expect("Stopped")
        terminal.type("fg; echo status $?\n")
        terminal.expect("status 3")


def run_with_a_child(options, command):
    return with_a_child(run(options, command))


class SignalsThroughRelay(Signals):
    wrap = staticmethod(run_with_a_child)


class TerminalThroughRelay(Terminal):
    wrap = staticmethod(run_with_a_child)


class Process1(CommandTest):
    def test_status_is_the_commands(self):
        self.call(self.as_process_1(run("", shell("exit 7"))), 7)

    def test_signal_is_passed_on_and_shows_in_the_status(self):
        command = shell("(kill -TERM 1); exec sleep 600")
        self.call(self.as_process_1(run("", command)), 128 + signal.SIGTERM)
