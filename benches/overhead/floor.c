// The least that a broker can cost: it traps what toolcell traps, and looks nothing up and judges nothing.
// It is no sandbox.
//
// Usage: floor writes|reads|programs COMMAND...
//
//   writes    Opens each new file and hands it over. Other changes are trapped and passed on.
//   reads     The same for every file that is opened.
//   programs  Follows the command with ptrace, and stops each exec before and after.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define NOTIFY BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define TRAP(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), NOTIFY

static int install_filter(int traps_reads) {
    struct sock_filter code[] = {
        LOAD(nr), TRAP(SYS_execve), TRAP(SYS_fchmod), TRAP(SYS_mkdirat), TRAP(SYS_unlinkat),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        LOAD(args[2]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_CREAT, 0, !traps_reads),
        NOTIFY,
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

// Returns the descriptor's number in the caller, or an error below zero.
static int open_for(int listener, struct seccomp_notif *call) {
    char path[256] = {0}, link[64];
    struct iovec local = {path, sizeof path - 1}, remote = {(void *)call->data.args[1], sizeof path - 1};
    process_vm_readv(call->pid, &local, 1, &remote, 1, 0);
    int start = call->data.args[0], flags = call->data.args[2];
    snprintf(link, sizeof link, start == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", call->pid, start);
    int dir = path[0] == '/' ? -1 : open(link, O_PATH);
    int file = openat(dir, path, flags, (int)call->data.args[3]), number = -errno;
    struct seccomp_notif_addfd copy = {.id = call->id, .srcfd = file, .newfd_flags = flags & O_CLOEXEC};
    if (file >= 0) number = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &copy), close(file);
    if (dir >= 0) close(dir);
    return number;
}

static void serve(int listener) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) return;
    struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (call.data.nr == SYS_openat) {
        int number = open_for(listener, &call);
        reply = (struct seccomp_notif_resp){call.id, number < 0 ? 0 : number, number < 0 ? number : 0, 0};
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

int main(int count, char **words) {
    int pipe_ends[2], number, status;
    if (count < 3 || pipe2(pipe_ends, O_CLOEXEC)) return 2;
    pid_t command = fork();
    if (command == 0) {
        number = install_filter(!strcmp(words[1], "reads"));
        if (write(pipe_ends[1], &number, sizeof number) > 0) execv(words[2], words + 2);
        _exit(127);
    }
    sigset_t child;
    sigemptyset(&child), sigaddset(&child, SIGCHLD), sigprocmask(SIG_BLOCK, &child, NULL);
    if (read(pipe_ends[0], &number, sizeof number) <= 0) return 2;
    int listener = syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, command, 0), number, 0);
    if (listener < 0) return kill(command, SIGKILL), 2;
    ioctl(listener, _IOW('!', 4, __u64), 1); // SECCOMP_IOCTL_NOTIF_SET_FLAGS, with SYNC_WAKE_UP
    long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    if (!strcmp(words[1], "programs")) ptrace(PTRACE_SEIZE, command, 0, options);
    struct pollfd sources[] = {{listener, POLLIN, 0}, {signalfd(-1, &child, 0), POLLIN, 0}};
    for (struct signalfd_siginfo signal; poll(sources, 2, -1) > 0;) {
        if (sources[0].revents & POLLIN) serve(listener);
        if (!sources[1].revents || read(sources[1].fd, &signal, sizeof signal) <= 0) continue;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
            if (WIFSTOPPED(status)) ptrace(PTRACE_CONT, pid, 0, status >> 16 ? 0 : WSTOPSIG(status));
            else if (pid == command) return status != 0;
        }
    }
    return 2;
}
