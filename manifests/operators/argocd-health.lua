-- Argo CD's health check for a ManagedOperator. docs/gitops.md says how to install it.
-- It uses no Lua library, because Argo CD withholds most of them by default.
local status = obj.status or {}
if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "psm has not seen this generation yet"}
end

local conditions = {Ready = {}, Stalled = {}, Degraded = {}, Paused = {}}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function health(value, condition)
  return {status = value, message = condition.message or ""}
end

local ready = conditions.Ready
if conditions.Stalled.status == "True" then
  return health("Degraded", conditions.Stalled)
end
-- Until psm has applied a new spec, Degraded describes the old spec. It must not fail the sync that brings the fix.
if conditions.Degraded.status == "True" and ready.reason ~= "Pulling" and ready.reason ~= "Applying" then
  return health("Degraded", conditions.Degraded)
end
if ready.status == "True" then
  return health("Healthy", ready)
end
if conditions.Paused.status == "True" then
  return health("Suspended", conditions.Paused)
end
return health("Progressing", ready)
