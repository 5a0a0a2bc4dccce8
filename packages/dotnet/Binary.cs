using System.Collections.Concurrent;
using System.ComponentModel;
using System.Diagnostics;
using System.Runtime.InteropServices;

namespace Hubsim;

/// <summary>hubsim could not be started, or refused something.</summary>
public sealed class HubsimException(string message, string? code = null) : Exception(message.Trim())
{
    /// <summary>The admin API's code, if any.</summary>
    public string? Code { get; } = code;
}

/// <summary>Finds the binary.</summary>
public static class Binary
{
    private static readonly ConcurrentDictionary<string, string> Checked = new();

    private static string Platform =>
        (OperatingSystem.IsWindows() ? "win" : OperatingSystem.IsMacOS() ? "osx" : OperatingSystem.IsLinux() ? "linux" : "other")
        + "-" + RuntimeInformation.OSArchitecture.ToString().ToLowerInvariant();

    /// <summary>Its path: HUBSIM_BIN, or else the one that this package has put beside the tests.</summary>
    public static string Find() =>
        Checked.GetOrAdd(Environment.GetEnvironmentVariable("HUBSIM_BIN") is { Length: > 0 } named ? named : Inside(), Check);

    private static string Inside()
    {
        // A build for one runtime puts it beside the assemblies.
        string[] places = [Path.Combine("runtimes", Platform, "native"), ""];
        var name = OperatingSystem.IsWindows() ? "hubsim.exe" : "hubsim";
        var path = places.Select(place => Path.Combine(AppContext.BaseDirectory, place, name)).FirstOrDefault(File.Exists)
            ?? throw new HubsimException($"this package has no hubsim for {Platform}. Build one, and set HUBSIM_BIN.");
        if (!OperatingSystem.IsWindows() && !File.GetUnixFileMode(path).HasFlag(UnixFileMode.UserExecute))
        {
            File.SetUnixFileMode(path, File.GetUnixFileMode(path) | UnixFileMode.UserExecute);
        }
        return path;
    }

    private static string Check(string path)
    {
        try
        {
            using var process = Process.Start(new ProcessStartInfo(path, "--version") { RedirectStandardOutput = true })!;
            var (found, version) = (process.StandardOutput.ReadToEnd().Trim(), typeof(Binary).Assembly.GetName().Version!.ToString(3));
            return found == $"hubsim {version}" ? path : throw new HubsimException($"this package needs hubsim {version}, and {path} says: {found}");
        }
        catch (Win32Exception error)
        {
            throw new HubsimException($"{path} cannot be run under {Platform}: {error.Message}");
        }
    }
}
