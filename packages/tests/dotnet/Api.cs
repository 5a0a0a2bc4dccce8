using Hubsim;

internal static class Check
{
    public static void Equal<T>(T expected, T found)
    {
        if (!Equals(expected, found))
        {
            throw new InvalidOperationException($"expected {expected}, and found {found}");
        }
    }

    public static async Task FailsAsync(string words, Func<Task> work)
    {
        try
        {
            await work();
        }
        catch (Exception error) when ($"{(error as HubsimException)?.Code} {error.Message}".Contains(words))
        {
            return;
        }
        throw new InvalidOperationException($"expected a failure with '{words}'");
    }
}

internal static class Api
{
    public static async Task RunAsync(Emulator emulator)
    {
        await using var space = await emulator.CreateNamespaceAsync("Config.json");
        await space.CreateGroupAsync("invoices", "billing");
        await space.CreateContainerAsync("leases");
        await Check.FailsAsync("exists", () => space.CreateContainerAsync("leases"));
        Check.Equal("""["$Default","audit","billing"]""", (await space.RunAsync("hub", "show", "invoices"))!["groups"]!.ToJsonString());
        Check.Equal(true, space.ConnectionString.Contains($"sb://{space.KafkaSettings["bootstrap.servers"]};"));

        await space.CreateHubAsync("eu/orders");
        await space.SendAsync("eu/orders", [255, 0], key: "customer", properties: new Dictionary<string, object> { ["n"] = 1 });
        for (var number = 0; number < 600; number++)
        {
            await space.SendAsync("eu/orders", $"é{number}");
        }
        var events = await space.WaitForEventsAsync("eu/orders", 601);
        Check.Equal(("FF00", "customer", "1", "é599"), (Convert.ToHexString(events[0].Body), events[0].Key!, events[0].Properties["n"], events[600].Text));
        await Check.FailsAsync("601 of 602", () => space.WaitForEventsAsync("eu/orders", 602, TimeSpan.Zero));

        await space.AddFaultAsync("busy", new { Hub = "invoices" });
        await Check.FailsAsync("busy", () => space.SendAsync("invoices", "refused"));
        await space.ClearFaultsAsync();
        await space.EnableGeoAsync("east", "west");
        await space.PauseReplicationAsync();
        await space.SendAsync("invoices", "lost");
        Check.Equal((1, 1), ((int)await space.FailoverAsync("west", forced: true), (await space.JournalAsync("failover")).Count));

        var host = await Emulator.StartAsync("--key", "admin=se=cret");
        var address = (string)host.Ready["amqp"]!;
        await Check.FailsAsync("InvalidSignature", () => Emulator.JoinAsync(address));
        await (await Emulator.JoinAsync(address, "admin=se=cret")).DisposeAsync();
        await Check.FailsAsync(address.Split(':')[1], () => Emulator.StartAsync("--amqp-port", address.Split(':')[1]));
        await host.DisposeAsync();
        await Check.FailsAsync("no hubsim answers", () => host.CreateNamespaceAsync());

        (await Drill.RunAsync("planned-failover", [])).AssertPassed();
        var report = await Drill.RunAsync("forced-failover", [], "--generation", "js-6");
        await Check.FailsAsync("skipped", () => Task.Run(report.AssertPassed));
        await Check.FailsAsync("no-such-drill", () => Drill.RunAsync("no-such-drill", []));
    }
}
