# A merge patch for the ConfigMap argocd-cm.
data:
  resource.customizations.health.ptp.openshift.io_PtpConfig: &health |
    local summary = obj.kind == "PtpConfig" and "PTPServiceReady" or "Ready"
    -- What is under way, or follows every apply, must not fail a sync.
    local passing = {Reconfiguring = true, FREERUN = true, LISTENING = true, UNCALIBRATED = true, Pending = true}
    -- A profile may be meant for other clusters, or be a fallback.
    local idle = {NoMatchingNode = true, Outranked = true}

    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == summary then
        local seen, generation = condition.observedGeneration, obj.metadata.generation
        if obj.kind == "PtpConfig" and seen and generation and seen < generation then
          return {status = "Progressing", message = "streamer has not yet seen this generation"}
        end
        local status = "Degraded"
        if condition.status == "True" or idle[condition.reason] then
          status = "Healthy"
        elseif condition.status == "Unknown" or passing[condition.reason] then
          status = "Progressing"
        end
        return {status = status, message = (condition.reason or "") .. ": " .. (condition.message or "")}
      end
    end
    return {status = "Progressing", message = "waiting for the condition " .. summary}
  resource.customizations.health.streamer.dev_ConditionReport: *health
