// A saved page holds its result.

showResult(JSON.parse(byId("data").textContent));
