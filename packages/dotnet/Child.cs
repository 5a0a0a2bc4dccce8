using System.Collections.Concurrent;
using System.Diagnostics;
using System.Text;

namespace Hubsim;

/// <summary>The binary, running. It ends with this process, even if that is killed.</summary>
internal sealed class Child
{
    private const int LogLines = 1000;

    private readonly Process process;
    private readonly ConcurrentQueue<string> log = new();

    /// <summary>A variable whose value is null is removed.</summary>
    public Child(IEnumerable<string> words, params (string Name, string? Value)[] variables)
    {
        var start = new ProcessStartInfo(Binary.Find(), ["--json", "--stop-on-eof", .. words])
        {
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            StandardOutputEncoding = Encoding.UTF8,
            StandardErrorEncoding = Encoding.UTF8,
        };
        foreach (var (name, value) in variables)
        {
            start.Environment.Remove(name);
            if (value is not null)
            {
                start.Environment[name] = value;
            }
        }
        process = Process.Start(start)!;
        process.ErrorDataReceived += (_, line) =>
        {
            log.Enqueue(line.Data ?? "");
            if (log.Count > LogLines)
            {
                log.TryDequeue(out var _);
            }
        };
        process.BeginErrorReadLine();
    }

    public StreamReader Output => process.StandardOutput;

    public string Log => string.Join('\n', log).Trim();

    /// <summary>Asks it to end, if it has not, and returns its exit status.</summary>
    public async Task<int> EndAsync()
    {
        process.StandardInput.Close();
        await process.WaitForExitAsync().ConfigureAwait(false);
        return process.ExitCode;
    }

    public void Kill() => process.Kill();
}
