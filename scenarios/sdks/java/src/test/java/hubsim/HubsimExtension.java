package hubsim;

import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;

/**
 * Starts one emulator for the whole test run, and gives each test a namespace of its own.
 * Copy it into a project together with {@link Emulator} and {@link Namespace}.
 *
 * <pre>
 * &#64;ExtendWith(HubsimExtension.class)
 * class OrdersTest {
 *     &#64;Test
 *     void sends(Namespace namespace) {
 *         namespace.createHub("orders", 4);
 *         var builder = new EventHubClientBuilder().connectionString(namespace.connectionString(), "orders");
 *     }
 * }
 * </pre>
 */
public final class HubsimExtension implements ParameterResolver {
    private static final ExtensionContext.Namespace SCOPE = ExtensionContext.Namespace.create(HubsimExtension.class);

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
        return parameter.getParameter().getType() == Namespace.class;
    }

    @Override
    public Namespace resolveParameter(ParameterContext parameter, ExtensionContext context) {
        // JUnit closes what is in the root store when the run ends.
        Emulator emulator = context.getRoot().getStore(SCOPE)
            .getOrComputeIfAbsent(Emulator.class, key -> Emulator.start(), Emulator.class);
        return context.getStore(SCOPE)
            .getOrComputeIfAbsent(Namespace.class, key -> emulator.createNamespace(), Namespace.class);
    }
}
