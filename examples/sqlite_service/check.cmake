# Runs the service as a user would. SERVICE is its command.
set(tenants acme globex initech)

# Sets `status` and `output`.
function(serve requests max high)
    file(WRITE requests.txt "${requests}")
    execute_process(COMMAND ${SERVICE} databases ${max} ${high} INPUT_FILE requests.txt
        RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    set(status "${status}" PARENT_SCOPE)
    set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect_lines pattern least most)
    string(REGEX MATCHALL "${pattern}\n" lines "${output}")
    list(LENGTH lines count)
    if(count LESS least OR count GREATER most OR NOT status MATCHES "^[01]$")
        message(FATAL_ERROR "${count} lines of \"${pattern}\", status ${status}:\n${output}")
    endif()
endfunction()

# Each tenant has 10 MB of rows, and a page cache that would hold them all.
file(REMOVE_RECURSE databases)
file(MAKE_DIRECTORY databases)
set(numbers "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)")
foreach(tenant IN LISTS tenants)
    string(APPEND filling "${tenant} PRAGMA synchronous = OFF\n"
        "${tenant} CREATE TABLE t AS ${numbers} SELECT hex(randomblob(500)) x FROM n LIMIT 10000\n")
    string(APPEND queries "${tenant} PRAGMA cache_size = -100000\n")
endforeach()
serve("${filling}" 6M 2M)
expect_lines("failed: [^\n]*" 0 0)

foreach(round RANGE 39)
    math(EXPR first "${round} % 20 * 500")
    foreach(tenant IN LISTS tenants)
        string(APPEND queries "${tenant} SELECT length(group_concat(x, '')) FROM t"
            " WHERE rowid > ${first} AND rowid <= ${first} + 500\n")
    endforeach()
    # This query never ends by itself, even once it is being refused.
    if(round MATCHES "5$")
        string(APPEND queries "hog ${numbers} SELECT group_concat(i) FROM n\nhog SELECT 'alive'\n")
    endif()
endforeach()

serve("${queries}" 6M 2M)
expect_lines(": 500000" 120 120)
expect_lines("hog failed: over budget" 4 4)
expect_lines("hog: alive" 4 4)

# With no soft limit, the caches fill the budgets and leave the queries no room.
serve("${queries}" 6M max)
expect_lines("acme failed: over budget" 1 40)

serve("../up SELECT 1\nacme SELEC 1\n\nacme SELECT 42\n" 6M 2M)
expect_lines("a new tenant failed: Invalid argument" 1 1)
expect_lines("acme failed: [^\n]*syntax error" 1 1)
expect_lines("acme: 42" 1 1)
file(REMOVE_RECURSE databases)
