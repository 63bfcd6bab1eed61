-- A well-behaved tenant with one large table.
local limit, composite, count = 100000, {}, 0
for n = 1, limit do composite[n] = false end
for n = 2, limit do
    if not composite[n] then
        count = count + 1
        for multiple = n * n, limit, n do composite[multiple] = true end
    end
end
return count .. " primes"
