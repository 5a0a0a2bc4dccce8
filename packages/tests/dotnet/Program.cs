// A program, and over HTTP, so that it needs no package but ours: no test framework, and no Azure SDK.
using Hubsim;

await using var space = await (await Emulator.StartOrJoinAsync()).CreateNamespaceAsync();
await space.CreateHubAsync("orders", 4);
using var http = new HttpClient { DefaultRequestHeaders = { Host = $"{space.Name}.localhost" } };
await http.PostAsync($"{space.Emulator.Ready["http"]}/orders/messages", new StringContent("hello"));
Check.Equal("hello", (await space.WaitForEventsAsync("orders", 1))[0].Text);
await Api.RunAsync(space.Emulator);
