package hubsim;

import java.nio.file.Path;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.platform.commons.support.AnnotationSupport;

/**
 * Gives each test a {@link Namespace} of its own, as a parameter. All share the emulator of
 * {@link Emulator#startOrJoin}, which can be a parameter too.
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
public final class HubsimExtension implements ParameterResolver, AfterEachCallback, AfterAllCallback {
    private static final ExtensionContext.Namespace SCOPE = ExtensionContext.Namespace.create(HubsimExtension.class);

    private static Emulator shared;

    private static synchronized Emulator emulator() {
        if (shared == null) {
            shared = Emulator.startOrJoin();
        }
        return shared;
    }

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
        Class<?> type = parameter.getParameter().getType();
        return type == Namespace.class || type == Emulator.class;
    }

    @Override
    public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
        if (parameter.getParameter().getType() == Emulator.class) {
            return emulator();
        }
        // By its id, since a test would otherwise find the namespace of its class.
        return context.getStore(SCOPE).getOrComputeIfAbsent(context.getUniqueId(), id -> create(context), Namespace.class);
    }

    private static Namespace create(ExtensionContext context) {
        Optional<HubsimConfig> config = Stream.iterate(context, Objects::nonNull, inner -> inner.getParent().orElse(null))
            .flatMap(each -> AnnotationSupport.findAnnotation(each.getElement(), HubsimConfig.class).stream())
            .findFirst();
        return config.isPresent() ? emulator().createNamespace(Path.of(config.get().value())) : emulator().createNamespace();
    }

    @Override
    public void afterEach(ExtensionContext context) {
        try {
            Optional.ofNullable(context.getStore(SCOPE).remove(context.getUniqueId(), Namespace.class)).ifPresent(Namespace::delete);
        } catch (HubsimException ignored) {
            // The test may have deleted it, or paired it.
        }
    }

    @Override
    public void afterAll(ExtensionContext context) {
        afterEach(context);
    }
}
