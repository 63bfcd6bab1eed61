# Runs the host as a user would. HOST is its command, and the working directory holds the scripts.

# expect(STATUS "ARGUMENTS" PATTERN...): the output must match the patterns, one after another.
function(expect expected_status arguments)
    separate_arguments(arguments)
    string(CONCAT pattern ${ARGN})
    execute_process(COMMAND ${HOST} ${arguments}
        RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT status STREQUAL expected_status OR NOT output MATCHES "^${pattern}$")
        message(FATAL_ERROR "${arguments} gave status ${status} and:\n${output}")
    endif()
endfunction()

set(peak " \\(peak [0-9]+ KiB\\)\n")
set(primes "primes.lua finished: 9592 primes${peak}")
set(words "words.lua finished: 12550000 letters${peak}")
set(runaway "runaway.lua failed: not enough memory \\(peak 806[2-4] KiB\\)\n")

# With more scripts than workers, a thread that ran a runaway goes on to serve a neighbour.
expect(1 "8M runaway.lua primes.lua runaway.lua words.lua runaway.lua runaway.lua primes.lua words.lua"
    "${runaway}${primes}${runaway}${words}${runaway}${runaway}${primes}${words}")
expect(0 "8M recovers.lua" "recovers.lua finished: carried on after not enough memory${peak}")
expect(0 "8M explains.lua" "explains.lua finished: wrote 17000 bytes about it${peak}")

# Too little for the libraries, and too little for the interpreter itself.
expect(1 "12K primes.lua" "primes.lua failed: not enough memory${peak}")
expect(1 "0 primes.lua" "primes.lua failed: not enough memory${peak}")

expect(1 "8M missing.lua" "missing.lua failed: cannot open missing.lua[^\n]*\n")
expect(2 "lots primes.lua" "lua_host: \"lots\" is not a size such as 8M\n")
