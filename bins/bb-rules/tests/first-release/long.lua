function init(args)
  return { ["http.request_body"] = tostring(true) }
end

function match(args)
  return #args["http.request_body"] > 20 and 1 or 0
end
