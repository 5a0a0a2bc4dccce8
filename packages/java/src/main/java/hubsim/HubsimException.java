package hubsim;

/** hubsim could not be started, or refused something. */
public final class HubsimException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final String code;

    HubsimException(String message) {
        this(message, null);
    }

    HubsimException(String message, String code) {
        super(message.strip());
        this.code = code;
    }

    /** The admin API's code, or null. */
    public String code() {
        return code;
    }
}
