import java.util.HashMap;
import java.util.Map;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;

/** Runs JUnit 4 classes and prints a line for each test, which JUnit's own runner does not. */
public class Tap extends RunListener {
    private final Map<Description, String> formats = new HashMap<>();

    @Override
    public void testFailure(Failure failure) {
        formats.put(failure.getDescription(), "%nnot ok - %s%n");
        System.out.println(failure.getTrace());
    }

    @Override
    public void testAssumptionFailure(Failure failure) {
        formats.put(failure.getDescription(), "%nok - %s # skip%n");
    }

    @Override
    public void testFinished(Description test) {
        String name = test.getTestClass().getSimpleName() + "." + test.getMethodName();
        System.out.print(String.format(formats.getOrDefault(test, "%nok - %s%n"), name));
    }

    public static void main(String[] names) throws ClassNotFoundException {
        JUnitCore junit = new JUnitCore();
        junit.addListener(new Tap());
        for (String name : names) {
            junit.run(Class.forName(name));
        }
        // Tests leave threads behind.
        System.exit(0);
    }
}
