using System.Diagnostics;
using System.Text;
using System.Text.Json;
using System.Text.Json.Nodes;

namespace Hubsim;

/// <summary>A stored event. Each property's value is given as text.</summary>
public sealed record StoredEvent(byte[] Body, int Partition, long Sequence, string Offset, string? Key, IReadOnlyDictionary<string, string> Properties)
{
    /// <summary>The body, as UTF-8.</summary>
    public string Text => Encoding.UTF8.GetString(Body);

    internal static StoredEvent Of(JsonNode? shown) => new(
        (bool)shown!["base64"]! ? Convert.FromBase64String((string)shown["body"]!) : Encoding.UTF8.GetBytes((string)shown["body"]!),
        (int)shown["partition"]!,
        (long)shown["sequence"]!,
        (string)shown["offset"]!,
        (string?)shown["key"],
        shown["properties"]!.AsArray().ToDictionary(each => (string)each!["name"]!, each => (string)each!["value"]!));
}

/// <summary>Hubs, regions, faults, a journal and a Blob account that no other test sees. Disposing of it deletes it.</summary>
public sealed record TestNamespace(Emulator Emulator, string Name, string ConnectionString, string BlobConnectionString) : IAsyncDisposable
{
    private static readonly JsonSerializerOptions CamelCase = new(JsonSerializerDefaults.Web);

    /// <summary>For Confluent's client. They work through a mapped port too.</summary>
    public IReadOnlyDictionary<string, string> KafkaSettings
    {
        get
        {
            var address = new Uri(Emulator.Field(ConnectionString, "Endpoint"));
            return new Dictionary<string, string>
            {
                ["bootstrap.servers"] = $"{address.Host}:{(address.Port < 0 ? 5672 : address.Port)}",
                ["security.protocol"] = "SASL_PLAINTEXT",
                ["sasl.mechanism"] = "PLAIN",
                ["sasl.username"] = "$ConnectionString",
                ["sasl.password"] = ConnectionString,
            };
        }
    }

    /// <summary>Calls a route for this namespace, as <see cref="Emulator.RequestAsync"/> does.</summary>
    public Task<JsonNode?> RequestAsync(string method, string path, object? body = null) =>
        Emulator.RequestAsync(method, $"{path}{(path.Contains('?') ? '&' : '?')}namespace={Name}", body);

    /// <summary>Runs a hubsim command in this namespace, and returns the command's JSON.</summary>
    public Task<JsonNode?> RunAsync(params string[] command) => Emulator.RunAsync(["--namespace", Name, .. command]);

    /// <summary>Adds a hub, with consumer groups beside the default one.</summary>
    public Task CreateHubAsync(string name, int partitions = 1, params string[] groups) => RequestAsync("POST", "hubs", new { name, partitions, groups });

    /// <summary>Adds a consumer group.</summary>
    public Task CreateGroupAsync(string hub, string name) => RequestAsync("POST", $"{PathOf(hub)}/groups", new { name });

    /// <summary>Adds a Blob container, such as one for checkpoints.</summary>
    public Task CreateContainerAsync(string name) => RequestAsync("POST", "containers", new { name });

    /// <summary>Completes once the event is stored.</summary>
    public Task SendAsync(string hub, string body, string? key = null, int? partition = null, IReadOnlyDictionary<string, object>? properties = null) =>
        SendAsync(hub, Encoding.UTF8.GetBytes(body), key, partition, properties);

    /// <summary>Completes once the event is stored.</summary>
    public Task SendAsync(string hub, byte[] body, string? key = null, int? partition = null, IReadOnlyDictionary<string, object>? properties = null) =>
        RequestAsync("POST", $"{PathOf(hub)}/events", new { body, base64 = true, key, partition, properties = properties ?? new Dictionary<string, object>() });

    /// <summary>All that a hub holds, oldest first. This is no reader, and disturbs none.</summary>
    public async Task<IReadOnlyList<StoredEvent>> EventsAsync(string hub)
    {
        var events = new List<StoredEvent>();
        for (var cursor = ""; ;)
        {
            var page = await RequestAsync("GET", $"{PathOf(hub)}/events?from=earliest&whole=true&limit=500{cursor}");
            events.AddRange(page!["events"]!.AsArray().Select(StoredEvent.Of));
            if (page["next"] is null)
            {
                return events;
            }
            cursor = $"&cursor={page["next"]}";
        }
    }

    /// <summary>All that a hub holds, once that is at least <paramref name="count"/>. It waits 30 seconds by default.</summary>
    public async Task<IReadOnlyList<StoredEvent>> WaitForEventsAsync(string hub, int count, TimeSpan? timeout = null)
    {
        var limit = timeout ?? TimeSpan.FromSeconds(30);
        for (var waited = Stopwatch.StartNew(); ; await Task.Delay(20))
        {
            var events = await EventsAsync(hub);
            if (events.Count >= count)
            {
                return events;
            }
            if (waited.Elapsed > limit)
            {
                throw new TimeoutException($"'{hub}' has {events.Count} of {count} events after {limit}");
            }
        }
    }

    /// <summary>The fields are those of <c>hubsim fault add</c>, as in <c>AddFaultAsync("busy", new { count = 3 })</c>.</summary>
    public Task AddFaultAsync(string effect, object? fields = null)
    {
        var fault = JsonSerializer.SerializeToNode(fields ?? new { }, CamelCase)!;
        fault["effect"] = effect;
        return RequestAsync("POST", "faults", fault);
    }

    /// <summary>Removes them all.</summary>
    public Task ClearFaultsAsync() => RequestAsync("DELETE", "faults");

    /// <summary>Turns geo-replication on. The first region is the primary.</summary>
    public Task EnableGeoAsync(params string[] regions) => RequestAsync("POST", "geo/enable", new { regions });

    /// <summary>Stops or resumes the copy. What is sent meanwhile is lost in a forced failover.</summary>
    public Task PauseReplicationAsync(bool paused = true) => RequestAsync("PATCH", "geo", new { paused });

    /// <summary>Promotes a region, and returns how many events that lost.</summary>
    public async Task<long> FailoverAsync(string to, bool forced = false) =>
        (await RequestAsync("POST", "geo/failover", new { to, forced }))!["lost"]!.AsArray().Sum(lost => (long)lost!["events"]!);

    /// <summary>What clients did and saw, oldest first: all entries, or those of the given kinds.</summary>
    public async Task<IReadOnlyList<JsonNode>> JournalAsync(params string[] kinds)
    {
        var page = (await RunAsync(["journal", .. kinds.Select(kind => $"--kind={kind}")]))!;
        return (bool)page["gap"]!
            ? throw new HubsimException("the journal has overflowed, and lacks its oldest entries")
            : page["entries"]!.AsArray().OfType<JsonNode>().ToList();
    }

    /// <summary>Removes the namespace, and all that is in it.</summary>
    public Task DeleteAsync() => Emulator.RequestAsync("DELETE", $"namespaces/{Name}");

    /// <inheritdoc/>
    public async ValueTask DisposeAsync()
    {
        try
        {
            await DeleteAsync();
        }
        catch (HubsimException)
        {
            // The test may have deleted it, paired it, or ended the emulator.
        }
    }

    private static string PathOf(string hub) => $"hubs/{Uri.EscapeDataString(hub)}";
}
