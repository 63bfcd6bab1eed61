-- Keeps everything, and would take a gigabyte if it were let.
local hoard
for i = 1, 1000000 do hoard = { hoard, string.rep("x", 1000) } end
return "never stopped"
