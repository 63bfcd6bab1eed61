-- Makes far more garbage than its budget, but keeps little at a time.
local letters = 0
for line = 1, 2000 do
    local words = {}
    for i = 1, 50 do words[i] = string.rep("x", 100 + i) end
    letters = letters + #table.concat(words)
end
return letters .. " letters"
