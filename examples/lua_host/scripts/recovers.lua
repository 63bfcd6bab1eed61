-- A refusal is an ordinary Lua error, which a script may catch.
local ok, reason = pcall(string.rep, "x", 100 * 1024 * 1024)
return ok and "never stopped" or "carried on after " .. reason
