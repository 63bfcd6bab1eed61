-- The budget is full of live objects, so only the reserve can hold the report.
local list
local _, reason = pcall(function()
    while true do list = {list} end
end)
return "wrote " .. #string.rep(reason, 1000) .. " bytes about it"
