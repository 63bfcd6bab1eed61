# shellcheck shell=bash disable=SC2016  # The dollar signs belong to other languages.
#
# debian_programs.sh: each use_ function puts one program to work in an empty folder.
#
# The comment on its first line is text that it must print. test_debian.py runs it with and
# without us. Servers listen on a socket in that folder, or on a free port of the loopback.
set -euo pipefail

# needs COMMAND...: skips the case unless the machine allows this.
needs() { "$@" >/dev/null 2>&1 || exit 77; }

# retry COMMAND...: for up to a minute, until a server is ready.
retry() {
    for _ in {1..600}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    return 1
}

as_nobody() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }
unprivileged() { if ((EUID == 0)); then as_nobody "$@"; else "$@"; fi; }

write_cxx() {
    cat >a.cc <<<'#include <cstdio>
        #include <map>
        int main() { std::map<int, int> m; for (int i = 0; i < 999; i++) m[i % 42]++;
                     std::printf("%zu keys\n", m.size()); }'
}

# ---- Interpreters, with native extensions and calls into libc ----

use_php() { # <a>É</a>
    php -r '$d = new DOMDocument; $d->loadXML("<a>é</a>"); $db = new SQLite3(":memory:");
        echo "<a>", mb_strtoupper($d->textContent), "</a>", $db->querySingle("select 6 * 7");'
}
use_php_ffi() { # text
    php -r '$c = FFI::cdef("char *strdup(const char *); void free(void *);", "libc.so.6");
        $p = $c->strdup("text"); echo FFI::string($p); $c->free($p);'
}
use_numpy() { # 200.0
    /usr/bin/python3 -c 'import numpy as n; print(n.linalg.inv(n.eye(200)).sum())'
}
use_python_ctypes() { # b'text'
    /usr/bin/python3 -c 'from ctypes import *; c = CDLL("libc.so.6"); c.strdup.restype = c_void_p
p = c_void_p(c.strdup(b"text")); print(string_at(p)); c.free(p); c.malloc_trim(0)'
}
use_python_deep_bound() { # 42
    /usr/bin/python3 -c 'import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_DEEPBIND)
import lzma, sqlite3, ssl; ssl.create_default_context(); lzma.compress(bytes(9999))
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone())'
}
use_python_multiprocessing() { # 4950
    /usr/bin/python3 -c 'import multiprocessing as m; print(sum(m.Pool(3).map(abs, range(100))))'
}
use_ruby() { # "text"
    ruby -rffi -rjson -e 'module C; extend FFI::Library; ffi_lib "libc.so.6"
        attach_function :strdup, [:string], :pointer; attach_function :free, [:pointer], :void; end
        p = C.strdup("text"); Process.wait(fork { puts p.read_string.to_json }); C.free(p)'
}
use_perl() { # 4 text
    perl -MFFI::Platypus -MStorable=dclone -e '$c = FFI::Platypus->new(api => 1, lib => "libc.so.6");
        $p = $c->function(strdup => ["string"] => "opaque")->("text");
        print $c->function(strlen => ["opaque"] => "int")->($p), " ", dclone(["text"])->[0];
        $c->function(free => ["opaque"] => "void")->($p)'
}
use_lua() { # 100001
    lua5.4 -e 'print((require("lpeg").P("a")^1):match(("a"):rep(100000)))'
}
use_luajit() { # text
    luajit -e 'local ffi = require("ffi"); ffi.cdef("char *strdup(const char *); void free(void *);")
        local c = ffi.load("libc.so.6"); local p = c.strdup("text"); print(ffi.string(p)); c.free(p)'
}
use_node() { # 1000000 child
    node -e 'const z = require("zlib"); z.gzip(Buffer.alloc(1e6), (_, packed) => console.log(
        z.gunzipSync(packed).length, `${require("child_process").execSync("echo child")}`))'
}
use_java() { # child
    cat >A.java <<<'class A { public static void main(String[] a) throws Exception {
        new ProcessBuilder("echo", "child").inheritIO().start().waitFor(); } }'
    java -XX:-UsePerfData A.java
}
use_guile() { # 4999950000
    guile-3.0 --no-auto-compile -c '(use-modules (ice-9 threads))
        (display (join-thread (call-with-new-thread (lambda () (apply + (iota 100000))))))'
}
use_sbcl() { # 2568
    sbcl --script <<<'(print (length (princ-to-string (reduce (function *)
        (loop for i from 1 to 1000 collect i))))) (sb-ext:gc :full t)'
}
use_emacs() { # child
    emacs --batch -Q --eval '(progn (garbage-collect) (princ (shell-command-to-string "echo child")))'
}
use_gawk() { # 65
    gawk -M -l ordchr 'BEGIN { print 2 ^ 200, ord("A") }'
}
use_zsh() { # 1.414
    zsh -fc 'zmodload zsh/mathfunc; print $((sqrt(2))) | cat'
}
use_busybox() { # 999
    busybox sh -c 'seq 1000 | sort -r | sed -n 1p'
}

# ---- Sandboxes, other users and other preloads ----

use_man() { # a page
    printf '.TH T 1\n.SH NAME\nt \\- a page\n' | gzip >t.1.gz
    man -l t.1.gz
}
use_file() { # ELF
    gzip </bin/true >true.gz
    file -z true.gz
}
use_bwrap() { # inside
    needs bwrap --unshare-all --ro-bind / / true
    bwrap --unshare-all --ro-bind / / --dev /dev sh -c 'echo inside | cat'
}
use_unshare() { # 1
    needs unshare --map-root-user --pid --fork true
    unshare --map-root-user --pid --fork sh -c 'echo $$ | cat'
}
use_runuser() { # nobody
    needs test "$EUID" = 0
    runuser -u nobody -- id -un
}
use_su() { # nobody
    needs test "$EUID" = 0
    su -s /bin/sh -c 'id -un | cat' nobody
}
use_prlimit() { # 999
    prlimit --as=100000000 --fsize=1000000 --nofile=16 sh -c 'seq 1000 | sort -r | sed -n 1p'
}
use_fakeroot() { # daemon
    fakeroot sh -c 'touch a; chown daemon a; stat -c %U a'
}
use_faketime() { # 2001
    faketime '2001-02-03 04:05:06' /usr/bin/python3 -c 'import time; print(time.gmtime().tm_year)'
}
use_stdbuf() { # 3
    seq 3 | stdbuf -oL cat
}
use_strace() { # 1
    needs strace -o /dev/null true
    strace -f --seccomp-bpf -e trace=execve -o log /bin/true
    grep -c execve log
}
use_gdb() { # $1 = 42
    needs strace -o /dev/null true
    cc -g -xc - <<<'#include <stdlib.h>
        int main(void) { free(malloc(1)); }'
    gdb -nx -batch -ex 'break main' -ex run -ex 'print (int)atoi("42")' ./a.out 2>&1 | tail -n 1
}

# ---- Compilers and linkers ----

use_gxx_with_lto() { # 42 keys
    write_cxx
    g++ -O1 -flto=2 a.cc && ./a.out
}
use_clang() { # 42 keys
    write_cxx
    clang++ -stdlib=libc++ a.cc && ./a.out
}
use_mold() { # 42 keys
    write_cxx
    g++ -fuse-ld=mold a.cc && ./a.out
}
use_openmp() { # 499500
    cc -fopenmp -xc - <<<'#include <stdio.h>
        int main(void) { int sum = 0; _Pragma("omp parallel for reduction(+:sum)")
                         for (int i = 0; i < 1000; i++) sum += i; printf("%d", sum); }'
    ./a.out
}
use_cmake_and_make() { # 42 keys
    write_cxx
    echo 'cmake_minimum_required(VERSION 3.22)
        project(a CXX)
        add_executable(a a.cc)' >CMakeLists.txt
    cmake . >/dev/null && make -s -j2 && ./a
}
use_bison() { # yyparse
    printf '%%%%\nlist: | list "x";\n' >a.y
    bison a.y && grep -o yyparse a.tab.c
}

# ---- Tools ----

use_git() { # 1
    git init -q -b main a && seq 99999 >a/numbers && git -C a add numbers
    git -C a -c user.name=a -c user.email=a@example.org commit -qm numbers
    git clone -q --no-local a b && git -C b rev-list --count HEAD
}
use_rsync() { # 99999
    mkdir a && seq 99999 >a/numbers && rsync -az a/ b && wc -l b/numbers
}
use_xz_and_zstd() { # 300000
    seq 300000 | xz -1 -T2 | xz -d | zstd -T2 | zstd -d | wc -l
}
use_openssl() { # Verified OK
    openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key
    openssl dgst -sign key -out signature /bin/true
    openssl dgst -prverify key -signature signature /bin/true
}
use_iconv() { # 日本
    echo 日本 | iconv -t SHIFT_JIS | iconv -f SHIFT_JIS
}
use_vim() { # 999
    seq 1000 >a && vim.tiny -u NONE -es -c 'sort!' -c wq a && head -n 1 a
}
use_ghostscript() { # %%BoundingBox
    gs -q -dBATCH -dNOPAUSE -sDEVICE=bbox -c '9 9 moveto 99 99 lineto stroke showpage' 2>&1
}
use_imagemagick() { # PNG 700x460
    convert rose: -resize 1000% -blur 0x2 a.png && identify -format '%m %wx%h %#' a.png
}
use_graphviz() { # <svg
    dot -Tsvg <<<'digraph { a -> b -> c -> a }'
}

# ---- Servers and a browser ----

use_redis() { # value
    (exec -a redis-server redis-check-rdb --port 0 --unixsocket socket --logfile log) &
    retry redis-cli -s socket ping
    redis-cli -s socket <<<$'set key value\nbgsave\nmemory purge\nget key\nshutdown nosave'
    wait $!
}
use_nginx() { # a page
    echo 'a page' >index.html
    echo "daemon off; pid pid; worker_processes 2; events {} http { access_log off;
        $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
        server { listen unix:$PWD/socket; root .; } }" >config
    nginx -p "$PWD" -e log -c config &
    retry test -S socket
    curl -sS --unix-socket socket http://localhost/
    kill -QUIT $! && wait $!
}
use_php_server() { # ÉÉ
    echo '<?php echo mb_strtoupper("éé");' >index.php
    php -S 127.0.0.1:0 2>log &
    retry grep started log
    curl -sS "$(grep -o 'http://127.0.0.1:[0-9]*' log)"
    kill -INT $! && wait $!
}
use_postgresql() { # 5000050000
    unprivileged initdb --no-sync -A trust -U me data >/dev/null
    unprivileged pg_ctl -s -D data -l log -o "-k $PWD -h '' -c jit=off" start
    psql -h "$PWD" -U me -Atc 'select sum(i) from generate_series(1, 100000) i' postgres
    unprivileged pg_ctl -s -D data stop
}
# The server checks keys in a process that a seccomp filter confines.
use_sshd() { # Permission denied
    unprivileged ssh-keygen -q -t ed25519 -N '' -f key
    unprivileged ssh -F none -o BatchMode=yes -o StrictHostKeyChecking=no -o LogLevel=error \
        -o UserKnownHostsFile=/dev/null -o IdentityFile=none -o IdentityAgent=none \
        -o ProxyCommand="$(command -v sshd) -i -q -f /dev/null -h $PWD/key" nobody@test 2>&1 || true
}

# browse OPTION...: it can look no host up, and finds no message bus.
browse() {
    echo '<script>document.write(6 * 7 + " drawn")</script>' >page.html
    DBUS_SESSION_BUS_ADDRESS=disabled: DBUS_SYSTEM_BUS_ADDRESS=disabled: "$@" --headless \
        --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' \
        --user-data-dir=profile --dump-dom "file://$PWD/page.html" 2>log
}
use_chromium_as_root() { # 42 drawn
    needs test "$EUID" = 0
    browse chromium --no-sandbox
}
use_chromium_in_its_sandbox() { # 42 drawn
    needs unprivileged unshare --map-root-user true
    browse unprivileged chromium
}
