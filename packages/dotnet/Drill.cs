using System.Text.Json.Nodes;

namespace Hubsim;

/// <summary>What a drill found.</summary>
/// <param name="Passed">Whether its verdict is a pass.</param>
/// <param name="Verdict">pass, fail or inconclusive.</param>
/// <param name="Json">Its whole report, with counts such as <c>skipped</c>.</param>
/// <param name="Text">Its progress and, unless it passed, its report for people.</param>
public sealed record DrillReport(bool Passed, string Verdict, JsonNode Json, string Text)
{
    /// <summary>Throws with the report, unless the drill passed.</summary>
    public void AssertPassed()
    {
        if (!Passed)
        {
            throw new HubsimException(Text);
        }
    }
}

/// <summary>Drills.</summary>
public static class Drill
{
    /// <summary>
    /// Runs a built-in drill, <c>all</c>, or a file, with <paramref name="command"/> as the consumer. It has an emulator of its own.
    /// The flags are those of <c>hubsim drill run</c>.
    /// </summary>
    public static async Task<DrillReport> RunAsync(string name, IEnumerable<string> command, params string[] flags)
    {
        var running = new Child(["drill", "run", name, .. flags, "--", .. command], ("HUBSIM_ADMIN", null), ("HUBSIM_NAMESPACE", null));
        var output = await running.Output.ReadToEndAsync();
        var status = await running.EndAsync();
        var json = output.Length > 0
            ? JsonNode.Parse(output)!
            : throw new HubsimException($"the drill could not be run (status {status}): {running.Log}");
        return new DrillReport((bool)json["passed"]!, (string)json["verdict"]!, json, running.Log);
    }
}
